-- Records how the call in A.scope that was admitted at A.admitted_at went. If it was turned away,
-- A.kind, A.reason and A.seconds say why and for how long. Answers {'ok'} or {'paused', seconds}.
--include pauses
local OUTAGE_AFTER = 5 -- Failures in a row. One alone may be the request's own doing.
local LONGEST_GUESS, REMEMBER_FOR = 60, 600 -- Seconds.
local RECOVERY_SECONDS, RECOVERY_ANSWERS = 60, 256 -- The pause is forgotten after either.

local refusal = wrong_type(K.limits, 'hash')
if refusal then return refusal end
local limit = decode_limit(redis.call('HGET', K.limits, A.scope))
local is_stale = limit and limit.kind and A.admitted_at < limit.paused_at

if not A.kind then
  if not limit or is_stale then return {'ok'} end
  if not limit.kind or limit.answers + 1 >= RECOVERY_ANSWERS then
    redis.call('HDEL', K.limits, A.scope)
    return {'ok'}
  end
  if limit.answers == 0 then limit.forget_at = now + RECOVERY_SECONDS end
  limit.calls, limit.answers, limit.pauses, limit.troubles = limit.calls + 2, limit.answers + 1, 0, 0
  save_limit(A.scope, limit)
  return {'ok'}
end

if is_stale and now + A.seconds <= math.max(now, limit.resume_at) then return {'ok'} end
limit = limit or {troubles = 0, pauses = 0, forget_at = now + REMEMBER_FOR}
if A.kind == 'outage' and limit.pauses == 0 and limit.troubles + 1 < OUTAGE_AFTER then
  limit.troubles = limit.troubles + 1
  if limit.kind then limit.calls = limit.calls + 1 end
  save_limit(A.scope, limit)
  return {'ok'}
end

local pause = A.seconds
if not is_stale then
  pause = math.max(pause, math.min(2 ^ limit.pauses, LONGEST_GUESS))
  limit.pauses = limit.pauses + 1
end
limit.kind, limit.reason, limit.paused_at, limit.resume_at = A.kind, A.reason, now, now + pause
limit.calls, limit.admitted_at, limit.answers, limit.forget_at = 1, 0, 0, now + pause + REMEMBER_FOR
save_limit(A.scope, limit)

local all = redis.call('HGETALL', K.limits)
for i = 1, #all, 2 do
  if not decode_limit(all[i + 1]) then redis.call('HDEL', K.limits, all[i]) end
end
if is_stale then return {'ok'} end
return {'paused', seconds(pause)}
