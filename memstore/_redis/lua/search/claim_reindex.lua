-- Takes the A.limit oldest marks. If their taker dies, the sweep sets them again. Answers {'ok', marks}.
--include base
local refusal = wrong_type(K.reindex, 'zset')
if refusal then return refusal end
local marks = redis.call('ZRANGE', K.reindex, 0, A.limit - 1)
if marks[1] then redis.call('ZREM', K.reindex, unpack(marks)) end
return {'ok', marks}
