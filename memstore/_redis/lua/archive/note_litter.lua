-- Has the workers look at A.member at A.at, or without that never. With A.was, only if that is still its time.
-- A repeat does no harm. Answers {'ok'}.
--include base
local refusal = wrong_type(K.litter, 'zset')
if refusal then return refusal end
if A.was and tonumber(redis.call('ZSCORE', K.litter, A.member)) ~= tonumber(A.was) then return {'ok'} end
redis.call('ZREM', K.litter, A.member) -- Needs no memory, so a full Redis lets the rest through.
if A.at then redis.call('ZADD', K.litter, string.format('%.3f', A.at), A.member) end
return {'ok'}
