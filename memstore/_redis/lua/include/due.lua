-- The one rule for when a session is compacted.
--include clock
--include state
--include shared_sets
local NEAR_BUDGET = 0.8

local function size()
  local unfolded = number('tokens') - number('retracted_tokens') - number('folded_tokens')
  return math.ceil((unfolded + number('summary_tokens') + number('overhead')) * (tonumber(S.scale) or 1))
end

-- Images and documents can fill a request's bytes long before its tokens.
local function is_heavy()
  return number('large_bytes') > 0 and number('large_bytes') >= NEAR_BUDGET * (policy('max_request_bytes') or $max_request_bytes)
end

-- Gives a word for the reason, and the time to look again if there is work to come.
local function verdict()
  if S['policy.enabled'] ~= 'true' then return 'disabled' end
  if S['policy.exclude_subagents'] == 'true' and S.origin == 'subagent' then return 'subagent' end
  local heavy = is_heavy()
  if size() < policy('compact_at_tokens') and not heavy then return 'under' end

  local urgent = heavy or size() >= NEAR_BUDGET * policy('context_tokens')
  local kind, arrived = S.cooldown_kind, number('count') - number('cooldown_count')
  if (kind == 'stuck' or kind == 'dry_run') and arrived == 0 then return kind end
  if number('cooldown_until') > now then
    -- A stuck session can shrink again once what blocked it is no longer among the recent messages,
    -- and any new message may be the result that a job was waiting for.
    local gives_way = kind == 'quiet' or (kind == 'stuck' and arrived >= policy('keep_recent'))
      or (kind == 'waiting' and arrived > 0)
    if not (urgent and gives_way) then return 'cooldown', number('cooldown_until') end
  end
  if urgent then return 'due', now end

  local turn_ms = redis.call('PTTL', K.turn)
  if turn_ms > 0 then return 'turn', now + turn_ms / 1000 end
  local idle_at = number('appended') + policy('idle_grace')
  if idle_at > now then return 'grace', idle_at end
  return 'due', now
end

-- Sets or clears the session's mark, exactly. For those who know that no job is on its way.
local function reset_due()
  local _, at = verdict()
  if at then change_shared('ZADD', K.due, seconds(at), CALL.id) else change_shared('ZREM', K.due, CALL.id) end
end

-- Brings the mark forward if need be, or only sets a missing one. A running job resets it when it ends.
local function mark_due(only_if_missing)
  local is_small = size() < (tonumber(S['policy.compact_at_tokens']) or 0)
  if is_small and not (only_if_missing or rawget(S, 'large_bytes')) then return end -- The usual case needs no further read.
  local _, at = verdict()
  if not at then return end
  local leave = only_if_missing or redis.call('EXISTS', K.lock) == 1
  change_shared('ZADD', K.due, leave and 'NX' or 'LT', seconds(at), CALL.id)
end
