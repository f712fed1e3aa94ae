-- The quick way through the scripts of a usual turn. Lua makes every function anew on each run, and the general
-- way needs fifty. So a script tries this first, and includes the rest only after it.
--
-- It serves a sound session that is below its threshold and does not expire. In any other case it gives
-- nothing, having written nothing. `test_quick_ways.py` holds its outcome equal to the general way's.
--include usual_features

-- Gives the state's fields, by their places here, and `owner`, if the session is such a one with `more` tokens in it.
local function quiet_state(more, overhead)
  local v = redis.pcall('HMGET', K.state, 'format', 'count', 'tokens', 'retracted_tokens', 'folded_tokens',
    'summary_tokens', 'overhead', 'scale', 'policy.compact_at_tokens', 'policy.ttl', 'version', 'prompt',
    'turn_generation', 'revision', 'terms', 'watched')
  if v[10] ~= 'null' then return end
  if v[1] ~= '1' then
    v.owner, v.away = usual_owner(v[1])
    if v.owner == nil then return end
  end
  for i = 2, 9 do
    v[i] = tonumber(v[i])
    if not v[i] then return end
  end
  if math.ceil((v[3] + more - v[4] - v[5] + v[6] + (overhead or v[7])) * v[8]) >= v[9] then return end
  v[11] = tonumber(v[11]) or 0
  if v[11] >= math.abs(CALL.seen) then return v end
end
