-- Counts what models' replies have cost.
--include counts
local has_spent = false

-- Adds replies' {input, cached input, long requests since the last that read from the cache} to the counters.
local function count_usage(usage)
  local v = redis.call('HMGET', K.state, 'input_tokens', 'cached_tokens', 'uncached')
  local uncached = (usage[2] == 0 and tonumber(v[3]) or 0) + usage[3]
  redis.call('HSET', K.state, 'input_tokens', string.format('%d', (tonumber(v[1]) or 0) + usage[1]),
    'cached_tokens', string.format('%d', (tonumber(v[2]) or 0) + usage[2]), 'uncached', uncached)
end

-- `spent` has five counts for each model's id, or is absent.
local function count_spent(spent)
  if not spent then return end
  for model, counts in pairs(spent) do
    local had = redis.call('HGET', K.state, 'usage.' .. model)
    if not had then
      local models = tonumber(redis.call('HGET', K.state, 'models')) or 0
      if models < $most_models then
        redis.call('HSET', K.state, 'models', models + 1)
      else
        model, had = 'other', redis.call('HGET', K.state, 'usage.other')
      end
    end
    redis.call('HSET', K.state, 'usage.' .. model, plus(had, counts))
    has_spent = true
  end
end
