-- Keeps a session's owner informed. On a sharded Redis the owner's keys lie in another slot, so there the
-- news is collected, for the caller to bring afterwards. An `owner` is a name as it is spelt in keys.
--include ledger
--include usage
local function owners_keys(owner) return string.sub(K.sessions, 1, -#'sessions' - 1) .. 'owner:{' .. owner .. '}:' end

-- Call it once the state is saved. The usage goes along if it has changed, or if earlier news may have been lost.
local function tell_owner(owner, news, with_usage)
  if not owner then return end
  owned_by = owner
  if with_usage or has_spent or SHARDED then
    local flat = redis.call('HGETALL', K.state)
    for i = 1, #flat, 2 do
      if flat[i] == 'created' then
        news.created = flat[i + 1]
      elseif string.sub(flat[i], 1, 6) == 'usage.' then
        news.usage = news.usage or {}
        news.usage[string.sub(flat[i], 7)] = flat[i + 1]
      end
    end
  end
  if SHARDED then
    shared_changes[#shared_changes + 1] = {news.gone and 'GONE' or 'OWNER', owner, cjson.encode(news)}
  else
    pcall(take_news, owners_keys(owner), CALL.id, news)
  end
end
