-- Makes the two shared sets agree with session A.id. Answers {'ok'} or {'absent'}.
--include due
local refusal = open_session(K.sessions, 'zset', K.due, 'zset')
if refusal then return refusal end
if not S.format then
  redis.call('ZREM', K.sessions, A.id)
  redis.call('ZREM', K.due, A.id)
  return {'absent'}
end
redis.call('ZADD', K.sessions, 'NX', S.updated, A.id)
local _, at = verdict()
if at then redis.call('ZADD', K.due, 'NX', seconds(at), A.id) end
return {'ok'}
