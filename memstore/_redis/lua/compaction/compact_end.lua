-- Records how a compaction went, frees A.holder's lock, and marks the session if work remains.
-- A.counters and A.spent are added to the state. A.cooldown is {kind, seconds, count, backoffs, stalls}.
-- A.error is a code, with a message in ARGV[2] and its bare reason in ARGV[3]. The message may quote the log,
-- so it is kept only if nothing has been erased since A.epoch.
-- One who has lost the lock leaves the cooldown to whoever has
-- it or has had it since, unless the session would then be due at once.
--include once
--include due
--include expiry
--include owner
local early = open_once(K.agents) or wrong_shared_sets()
if early then return early end
if not S.format or S.created ~= A.created and A.created then
  if redis.call('GET', K.lock) == A.holder then redis.call('DEL', K.lock) end
  return {'absent'}
end

local holder = redis.call('GET', K.lock)
if holder == A.holder then redis.call('DEL', K.lock) end
redis.call('HDEL', K.state, 'unended')
for field, amount in pairs(A.counters) do add(field, amount) end
if A.error then
  set('error_code', A.error)
  set('error', S.epoch == A.epoch and ARGV[2] or ARGV[3])
elseif A.succeeded then
  redis.call('HDEL', K.state, 'error_code', 'error')
end
if not holder or holder == A.holder then
  local kind = A.cooldown and A.cooldown.kind
  local has_done_all = kind == 'quiet' or kind == 'stuck' or kind == 'retry' and not A.error
  if has_done_all and number('large_bytes') > 0 then set('large_bytes', 0) end
  if A.cooldown and (holder or verdict() == 'due') then
    set('cooldown_kind', A.cooldown.kind)
    set('cooldown_until', seconds(now + A.cooldown.seconds))
    set('cooldown_count', A.cooldown.count)
    set('backoffs', A.cooldown.backoffs)
    set('stalls', A.cooldown.stalls)
  end
  reset_due()
end
save()
count_spent(A.spent)
if has_spent then tell_owner(owner(), {}) end
local answer = remember({'ok'})
apply_expiry()
return answer
