-- What an owner keeps of its sessions: their list, and the sum of their usage. `base` starts its keys.
--include counts

-- Takes a session's own totals, and adds what is new in them. So a repeat or a late arrival adds nothing.
local function add_to_totals(base, id, created, usage)
  local counted = cjson.decode(redis.call('HGET', base .. 'counted', id) or '["0", {}]')
  if tonumber(counted[1]) > tonumber(created) then return end
  local had, has_changed = counted[1] == created and counted[2] or {}, false
  for model, text in pairs(usage) do
    if text ~= had[model] then
      local more, old = counts_in(text), counts_in(had[model])
      for i = 1, 5 do more[i] = math.max(0, more[i] - old[i]) end
      if math.max(unpack(more)) > 0 then
        redis.call('HSET', base .. 'usage', model, plus(redis.call('HGET', base .. 'usage', model), more))
        had[model], has_changed = plus(had[model], more), true
      end
    end
  end
  if has_changed then redis.call('HSET', base .. 'counted', id, cjson.encode({created, had})) end
end

-- `news` may have `at`, the time of the session's last write, and its `usage` with `created`.
local function take_news(base, id, news)
  if news.at then redis.call('ZADD', base .. 'sessions', 'GT', news.at, id) end
  if news.usage then add_to_totals(base, id, news.created, news.usage) end
end
