-- Gives A.holder the right to add to the index for A.ms, or with 0 takes it back.
-- A repeat does no harm. Answers {'ok'} or {'busy'}.
--include state
local refusal = read_state()
if refusal then return refusal end
if (redis.call('GET', K.indexing) or A.holder) ~= A.holder then return {'busy'} end
if A.ms > 0 then redis.call('SET', K.indexing, A.holder, 'PX', A.ms) else redis.call('DEL', K.indexing) end
return {'ok'}
