-- Sets the owner's pin A.name to ARGV[2], or without that removes it.
-- Answers {'ok', 1 if there was one before}, or {'full'} if there are A.limit others.
--include own_write
local early = open_once(K.pins)
if early then return early end
local had = redis.call('HEXISTS', K.pins, A.name)
if had == 0 and not ARGV[2] then return {'ok', 0} end
if had == 0 and redis.call('HLEN', K.pins) >= A.limit then return {'full'} end

if ARGV[2] then redis.call('HSET', K.pins, A.name, ARGV[2]) else redis.call('HDEL', K.pins, A.name) end
set('revision', CALL.op)
return end_own_write({'ok', had})
