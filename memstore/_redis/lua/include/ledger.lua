-- What an owner keeps of its sessions: their list, the sum of their usage, and which need indexing. `base` starts its keys.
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

-- The zset `unindexed` has the sessions of which the owner's search index may be out of date. A score rises with
-- each change, so that whoever updates the index can tell whether there has been another.
local function mark_unindexed(base, id) redis.call('ZADD', base .. 'unindexed', 'INCR', 1, id) end

local function note_gone(base, id)
  if redis.call('HGET', base .. 'search', 'of ' .. id) or redis.call('EXISTS', base .. 'indexing') == 1 then
    mark_unindexed(base, id)
  else
    redis.call('ZREM', base .. 'unindexed', id)
  end
end

-- `news` may have `at`, the time of the session's last write, and its `usage` with `created`. The sweep gives the
-- `count` of its entries too, as it may bring nothing new.
local function take_news(base, id, news)
  if news.at then redis.call('ZADD', base .. 'sessions', 'GT', news.at, id) end
  if news.usage then add_to_totals(base, id, news.created, news.usage) end
  if news.count then
    local indexed = string.match(redis.call('HGET', base .. 'search', 'of ' .. id) or '', '^%[(%d+),') or 0
    if tonumber(indexed) ~= news.count then redis.call('ZADD', base .. 'unindexed', 'NX', 1, id) end
  elseif news.at then
    mark_unindexed(base, id)
  end
end
