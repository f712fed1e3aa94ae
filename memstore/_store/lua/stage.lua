-- Adds ARGV[2...] to the staging list A.list, which must be A.offset long. It expires unless it is
-- installed, so a copy that dies leaves nothing. A repeat does no harm. Answers {'ok'}.
--include state
local key = session_key(A.list)
local length = redis.call('LLEN', key)
if length == A.offset + #ARGV - 1 then return {'ok'} end
if length ~= A.offset then return {'staging_lost'} end
redis.call('RPUSH', key, unpack(ARGV, 2))
redis.call('EXPIRE', key, 3600)
return {'ok'}
