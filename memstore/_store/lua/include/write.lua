-- What every write from a handle does first and last.
-- A.id; A.policy (state fields), A.own_policy, A.origin, A.overhead and A.scale are optional.
--include once
--include due
--include parts

local function hint_write(at)
  hint('ZADD', K.sessions, 'GT', at, A.id)
  mark_due()
end

-- A handle's first write brings a policy, and creates the session if need be, in S only.
local function take_policy()
  if not S.format then
    set('format', FORMAT)
    -- Redis searches a small hash from its start, so what every write needs goes before the policy.
    for field in string.gmatch('count tokens retracted_tokens folded_tokens summary_tokens overhead', '%S+') do
      set(field, 0)
    end
    set('last', -1)
    set('scale', 1)
    for _, field in ipairs({'appended', 'updated', 'created'}) do set(field, now_text) end
    set('epoch', A.op)
    set('revision', A.op)
    if A.origin then set('origin', A.origin) end
    for field, value in pairs(A.policy) do set(field, value) end
  elseif A.own_policy then
    flat_state()
    for field, value in pairs(A.policy) do
      if S[field] ~= value then set(field, value) end
    end
    if changed == 0 then return end
    set('revision', A.op)
    if S.cooldown_kind ~= 'failure' and S.cooldown_kind ~= 'backoff' then
      set('cooldown_kind', 'quiet') -- The pause that the old policy asked for is over.
      set('cooldown_until', 0)
    end
  end
end

-- Gives an early answer, or nothing.
local function begin_write(...)
  local early = open_once(...)
    or (A.policy or S.expires_ms) and wrong_type(K.agents, 'hash')
    or A.policy and (wrong_hints() or take_policy())
  if early then
    if SHARDED and early[1] == 'ok' then hint_write(S.updated) end -- They were lost with the first reply.
    return early
  end
  if not S.format then return {'absent'} end
  if A.scale and A.scale > (tonumber(S.scale) or 1) then
    set('scale', string.format('%.1f', A.scale))
    set('revision', A.op)
  end
  if A.overhead and A.overhead ~= number('overhead') then set('overhead', A.overhead) end
end

local function end_write(answer)
  set('updated', now_text)
  if S['policy.ttl'] ~= 'null' and policy('ttl') then
    move_expiry(policy('ttl'))
  elseif S.expires_ms then
    end_expiry()
  end
  save(clock[1] * 1e6 + clock[2])
  hint_write(now_text)
  remember(answer)
  apply_expiry()
  return answer
end

-- For a script that turns out to have nothing of its own to write.
local function end_quietly(answer)
  return changed > 0 and end_write(answer) or confirmed(answer)
end
