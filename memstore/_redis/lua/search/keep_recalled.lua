-- Keeps which passages were recalled for A.name, so that they hold still, in every process. Without ARGV[2] it only
-- reads them. The first to be kept stand. Answers {'ok', those, or '' if there are none}.
-- The field `order` lists the names, so that the oldest makes room.
--include clock
--include state
local MOST, MS = 32, 3600000
local refusal = read_state() or wrong_keys(K.recalled)
if refusal then return refusal end
local kept = redis.call('HGET', K.recalled, A.name)
if kept or not (ARGV[2] and S.format) then return {'ok', kept or ARGV[2] or ''} end
local order = cjson.decode(redis.call('HGET', K.recalled, 'order') or '[]')
order[#order + 1] = A.name
local oldest = #order > MOST and table.remove(order, 1)
if type(redis.pcall('HSET', K.recalled, A.name, ARGV[2], 'order', cjson.encode(order))) == 'number' then
  if oldest then redis.call('HDEL', K.recalled, oldest) end
  redis.call('PEXPIREAT', K.recalled, integer(math.min(now * 1000 + MS, tonumber(S.expires_ms) or math.huge)))
end
return {'ok', ARGV[2]}
