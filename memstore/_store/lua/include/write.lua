-- What every write from a handle does first and last.
-- A.id; A.policy (state fields), A.own_policy, A.origin, A.overhead and A.scale are optional.
--include once
--include due
--include parts

local function hint_write(at)
  hint('ZADD', K.sessions, at, A.id)
  mark_due()
end

-- Creates the session if need be, in S only. Gives an early answer, or nothing.
local function begin_write(...)
  local early = open_once(...) or wrong_hints()
  if early then
    if HINTS and early[1] == 'ok' then hint_write(S.updated) end -- They went missing with the first answer.
    return early
  end
  if A.policy and A.own_policy then flat_state() end -- So that set() can tell what has changed.
  early = (A.policy or S.expires_ms) and wrong_type(K.agents, 'hash')
  if early then return early end
  local is_new = not S.format
  if is_new then
    if not A.policy then return {'absent'} end
    set('format', FORMAT)
    set('created', seconds(now))
    set('epoch', A.op)
    set('revision', A.op)
    if A.origin then set('origin', A.origin) end
  end
  local before = #changes
  if A.policy and (is_new or A.own_policy) then
    for field, value in pairs(A.policy) do set(field, value) end
  end
  if not is_new and #changes > before and S.cooldown_kind ~= 'failure' and S.cooldown_kind ~= 'backoff' then
    set('cooldown_kind', 'quiet') -- The pause that the old policy asked for is over.
    set('cooldown_until', 0)
  end
  if A.scale and A.scale > (tonumber(S.scale) or 1) then set('scale', string.format('%.1f', A.scale)) end
  if #changes > before then set('revision', A.op) end
  if A.overhead then set('overhead', A.overhead) end
end

local function end_write(answer)
  set('updated', seconds(now))
  if policy('ttl') then
    set('expires_ms', (now + policy('ttl')) * 1000)
  elseif S.expires_ms then
    set('expires_ms', '')
  end
  save()
  hint_write(now_text)
  remember(answer)
  apply_expiry()
  return answer
end

-- For a script that turns out to have nothing of its own to write. With A.confirm it writes all the
-- same, because WAIT covers only what its own connection has written.
local function end_quietly(answer)
  return (#changes > 0 or A.confirm) and end_write(answer) or answer
end
