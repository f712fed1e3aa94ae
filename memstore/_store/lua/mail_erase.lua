-- Erases every waiting copy of the mail A.mail, and the dead letters A.dead. Answers {'ok'}.
--include mail
local refusal = open_session(K.agents, 'hash', K.dead, 'stream')
if refusal then return refusal end
for _, agent in ipairs(redis.call('HKEYS', K.agents)) do remove_mail(mailbox_key(agent), A.mail) end
for _, id in ipairs(A.dead) do redis.call('XDEL', K.dead, id) end
return {'ok'}
