-- Adds replies' {input, cached input, long requests since the last that read from the cache} to the counters.
local function count_usage(usage)
  local v = redis.call('HMGET', K.state, 'input_tokens', 'cached_tokens', 'uncached')
  local uncached = (usage[2] == 0 and tonumber(v[3]) or 0) + usage[3]
  redis.call('HSET', K.state, 'input_tokens', string.format('%d', (tonumber(v[1]) or 0) + usage[1]),
    'cached_tokens', string.format('%d', (tonumber(v[2]) or 0) + usage[2]), 'uncached', uncached)
end
