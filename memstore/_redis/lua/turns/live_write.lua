-- Adds ARGV[2...] to the live text A.reply of A.turn, after the A.before pieces that it has. A repeat does no harm.
-- Answers {'ok'}, or {'gone'} if those have been erased.
--include clock
--include state
--include fence
local LIVE_MS = 600000
local refusal = read_state() or turn_lost(A.turn) or wrong_keys(K.live)
if refusal then return refusal end
local head = A.reply .. ' ' .. A.turn.lease
local had = redis.call('LINDEX', K.live, 0) == head and redis.call('LLEN', K.live) - 1 or 0
if had < A.before then return {'gone'} end

if had == 0 then
  redis.call('RPUSH', K.live, head) -- A full Redis refuses this first write.
  redis.call('LTRIM', K.live, -1, -1)
end
for i = 2 + had - A.before, #ARGV do redis.call('RPUSH', K.live, ARGV[i]) end
redis.call('PEXPIREAT', K.live, integer(math.min(now * 1000 + LIVE_MS, tonumber(S.expires_ms) or math.huge)))
set_feature('live', true)
save()
return {'ok'}
