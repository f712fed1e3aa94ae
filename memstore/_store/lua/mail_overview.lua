-- Answers {'ok', newest id, agents, up to A.limit dead letters with ids after A.after}.
--include state
local refusal = open_session(K.agents, 'hash', K.dead, 'stream')
if refusal then return refusal end
local dead = A.limit and redis.call('XRANGE', K.dead, '(' .. A.after, '+', 'COUNT', A.limit) or {}
return {'ok', S.mail_id or '0-0', redis.call('HKEYS', K.agents), dead}
