-- Takes the compaction lock for A.holder, for A.ms. Unless A.manual, only if the session is due.
-- Answers {'ok'}, {'absent'}, {'locked', holder} or {'not_due', verdict}. A repeat keeps the lock.
--include due
--include mend
local MOST_DEATHS, LEAST_REST = 3, 30 -- Jobs in a row that never ended; seconds.
local refusal = open_session(K.lock, K.summaries, K.agents) or wrong_shared_sets()
if refusal then return refusal end
if not S.format then
  change_shared('ZREM', K.due, CALL.id)
  return {'absent'}
end

local holder = redis.call('GET', K.lock)
if holder == A.holder then return {'ok'} end
if holder then
  -- If the holder has died, the session comes due when its lock runs out.
  change_shared('ZADD', K.due, 'XX', seconds(now + redis.call('PTTL', K.lock) / 1000), CALL.id)
  return {'locked', holder}
end
mend_counts()
if not A.manual and number('unended') >= MOST_DEATHS and verdict() == 'due' then
  set('unended', MOST_DEATHS - 1)
  add('failures', 1)
  set('error_code', 'internal')
  set('error', 'several jobs in a row died before they ended; look for a summariser that crashes, or a lack of memory')
  set('cooldown_kind', 'failure')
  set('cooldown_until', seconds(now + math.max(policy('fail_cooldown') or 0, LEAST_REST)))
  save()
end
local reason = verdict()
if not A.manual and reason ~= 'due' then
  reset_due()
  return {'not_due', reason}
end
redis.call('SET', K.lock, A.holder, 'PX', A.ms)
add('unended', 1)
save()
change_shared('ZADD', K.due, 'XX', seconds(now + A.ms / 1000), CALL.id)
return {'ok'}
