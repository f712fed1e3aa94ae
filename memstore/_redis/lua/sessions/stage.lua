-- Adds ARGV[2...] to the staging list A.list, which must be A.offset long, A.times over. The list expires
-- unless it is used, so a write that dies leaves nothing. A repeat does no harm. Answers {'ok'}.
-- An owner's erasure must find the list, so a session that is yet to come is listed first.
--include clock
--include state
if CALL.owner and not CALL.listed and redis.call('EXISTS', K.state) == 0 then
  return {'unlisted', CALL.owner, now_text}
end
if not CALL.data_key and S.data_key then return {'sealed'} end
local key = session_key(A.list)
local length = redis.call('LLEN', key)
if length == A.offset + (#ARGV - 1) * A.times then return {'ok'} end
if length ~= A.offset then return {'staging_lost'} end
for _ = 1, A.times do redis.call('RPUSH', key, unpack(ARGV, 2)) end
redis.call('HSET', session_key('staging'), A.list, CALL.data_key or '')
redis.call('EXPIRE', key, 3600)
redis.call('EXPIRE', session_key('staging'), 3600)
return {'ok'}
