-- Sets the pin A.name, or without a name the reminder, to ARGV[2]. Without ARGV[2], removes it.
-- Answers {'ok', 1 if there was one before}.
--include write
local early = begin_write(K.pins, K.reminder)
if early then return early end
local had = A.name and redis.call('HEXISTS', K.pins, A.name) or redis.call('EXISTS', K.reminder)
if not ARGV[2] and had == 0 then return {'ok', 0} end
if A.name and had == 0 and redis.call('HLEN', K.pins) >= A.limit then return {'too_many', 'pins', A.limit} end

if A.name and ARGV[2] then
  redis.call('HSET', K.pins, A.name, ARGV[2])
elseif A.name then
  redis.call('HDEL', K.pins, A.name)
elseif ARGV[2] then
  redis.call('SET', K.reminder, ARGV[2])
else
  redis.call('DEL', K.reminder)
end
set('revision', CALL.op)
return end_write({'ok', had})
