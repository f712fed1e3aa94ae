-- Keeps which passages were recalled for A.name, so that they hold still, in every process. Without ARGV[2] it only
-- reads them. The first to be kept stand. Answers {'ok', those, or '' if there are none}.
--include clock
--include state
local MOST, MS = 32, 3600000
local refusal = read_state() or wrong_keys(K.recalled)
if refusal then return refusal end
local kept = redis.call('HGET', K.recalled, A.name)
if kept or not (ARGV[2] and S.format) then return {'ok', kept or ARGV[2] or ''} end
if #redis.call('HKEYS', K.recalled) >= MOST then redis.call('DEL', K.recalled) end
if type(redis.pcall('HSET', K.recalled, A.name, ARGV[2])) == 'number' then
  redis.call('PEXPIREAT', K.recalled, integer(math.min(now * 1000 + MS, tonumber(S.expires_ms) or math.huge)))
end
return {'ok', ARGV[2]}
