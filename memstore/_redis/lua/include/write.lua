-- What every write from a handle does first and last.
--include once
--include due
--include expiry
--include owner
--include weight
--include litter
local weight_before -- Stays nil for a new session.

local function list_write(at)
  change_shared('ZADD', K.sessions, 'GT', at, CALL.id)
  tell_owner(owner(), {at = at})
  mark_due()
end

local function mark_for_indexing()
  local is, name = weight(number('tokens'), number('count')), owner()
  local has_passed = passes_a_step(weight_before or 0, is, name)
  if has_passed and is >= INDEX_FROM then change_shared('ZADD', K.reindex, 'NX', now_text, 'session ' .. CALL.id) end
  if name and (has_passed or not weight_before) then change_shared('ZADD', K.reindex, 'NX', now_text, 'owner ' .. name) end
end

-- Erasure goes by the owner's list. Where one script cannot write both, the caller lists the session first.
local function take_owner(name)
  if SHARDED and not CALL.listed then return {'unlisted', name, now_text} end
  local refusal = not SHARDED and wrong_type(owners_keys(name) .. 'sessions', 'zset')
  if refusal then return refusal end
  set('owner', name)
  set_feature('owner', true)
end

-- Lays some fields over the stored policy. A threshold that nobody chose follows the budget, as in `_policy.py`.
local function change_policy(fields)
  flat_state()
  local THRESHOLD, old_budget = 'policy.compact_at_tokens', policy('context_tokens') or 0
  local budget = tonumber(fields['policy.context_tokens']) or old_budget
  local function usual(tokens) return integer(math.max(1, math.floor(tokens * 3 / 5))) end
  local is_derived = S[THRESHOLD] == usual(old_budget) and S['policy.chosen_threshold'] ~= S[THRESHOLD]
  if fields[THRESHOLD] == 'null' or not fields[THRESHOLD] and is_derived then
    fields[THRESHOLD] = usual(budget)
  end
  local threshold = tonumber(fields[THRESHOLD] or S[THRESHOLD]) or 0
  if threshold > budget then return {'over_budget', threshold, budget} end

  for field, value in pairs(fields) do
    if S[field] ~= value then set(field, value) end
  end
  if changed == 0 then return end
  set('revision', CALL.op)
  if S.cooldown_kind ~= 'failure' and S.cooldown_kind ~= 'backoff' then
    set('cooldown_kind', 'quiet') -- The pause that the old policy asked for is over.
    set('cooldown_until', 0)
  end
end

-- A handle's first write brings the policy for a new session, which it creates in S only. A session that
-- exists takes that policy if it is the handle's own, or else the handle's changes. Both are JSON text.
local function take_policy(policy, is_own, changes, origin)
  if S.format then
    local refusal = (is_own or changes) and change_policy(cjson.decode(changes or policy))
    if refusal then return refusal end
  elseif policy then
    set('format', 1)
    -- Redis searches a small hash from its start, so what every write needs goes before the policy.
    for field in string.gmatch('count tokens retracted_tokens folded_tokens summary_tokens overhead', '%S+') do
      set(field, 0)
    end
    set('last', -1)
    set('scale', 1)
    for _, field in ipairs({'appended', 'updated', 'created'}) do set(field, now_text) end
    set('epoch', CALL.op)
    set('revision', CALL.op)
    local watched = redis.pcall('GET', session_key('watched'))
    if type(watched) == 'string' then set('watched', watched) end
    if CALL.data_key then take_data_key() end
    if origin then set('origin', origin) end
    for field, value in pairs(cjson.decode(policy)) do set(field, value) end
    local name = CALL.owner or CALL.last_owner
    if name then return take_owner(name) end
  end
end

-- Gives an early answer, or nothing.
local function begin_write(...)
  local is_first = CALL.policy or CALL.changes
  local early = open_once(...)
    or (is_first or S.expires_ms) and wrong_type(K.agents, 'hash')
    or is_first and (wrong_shared_sets() or take_policy(CALL.policy, CALL.own_policy, CALL.changes, CALL.origin))
  if early then
    if SHARDED and early[1] == 'ok' then list_write(S.updated) end -- They were lost with the first reply.
    return early
  end
  if not S.format then return {'absent'} end
  if S.version then weight_before = weight(number('tokens'), number('count')) end
  if CALL.overhead and CALL.overhead ~= number('overhead') then set('overhead', CALL.overhead) end
end

-- `terms` notes whose policy or fields would now change nothing, so that the quick way need not compare them.
local function end_write(answer)
  set('updated', now_text)
  if CALL.terms then set('terms', (S.revision or '') .. ' ' .. CALL.terms) end
  if S['policy.ttl'] ~= 'null' and policy('ttl') then
    move_expiry(policy('ttl'))
  elseif S.expires_ms then
    end_expiry()
  end
  save(clock[1] * 1e6 + clock[2])
  if has_feature('archive') then
    if S.asleep then is_asleep = 1 end
    if expires_sooner then note_folder(S.expires_ms / 1000) end
  end
  list_write(now_text)
  mark_for_indexing()
  remember(answer)
  apply_expiry()
  return answer
end

-- For a script that turns out to have nothing of its own to write.
local function end_quietly(answer)
  return changed > 0 and end_write(answer) or confirmed(answer)
end
