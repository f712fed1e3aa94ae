-- A shared set of things for a worker to look at.
--include base
local function take_marks(key, limit)
  local refusal = wrong_type(key, 'zset')
  if refusal then return refusal end
  local marks = redis.call('ZRANGE', key, 0, limit - 1)
  if marks[1] then redis.call('ZREM', key, unpack(marks)) end
  return {'ok', marks}
end
