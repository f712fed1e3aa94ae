-- Answers {'ok', newest id, agents}.
--include state
local refusal = open_session(K.agents)
if refusal then return refusal end
return {'ok', S.mail_id or '0-0', redis.call('HKEYS', K.agents)}
