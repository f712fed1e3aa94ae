-- Refuses every write of the turn A.lease that is still on its way, so that it can be undone whole.
-- With A.entering, the one on its way may be turn_begin, which this operation of the same writer outdates.
-- Answers {'ok', turn id, new generation, first seq, last seq, 1, 0}, or {'lost'} without the lease.
--include once
--include expiry
local early = open_once(K.agents)
if early then return early end

local answer = {'lost'}
if S.format and redis.call('GET', K.turn) == A.lease then
  -- A first write that needs no memory, so that a full Redis lets the turn be undone.
  redis.call('PEXPIRE', K.turn, redis.call('PTTL', K.turn) + 1)
  add('turn_generation', 1)
  save()
  answer = {'ok', S.turn_id, number('turn_generation'), number('turn_first'), number('turn_last'), 1, 0}
elseif not A.entering then
  return answer
end
remember(answer)
apply_expiry()
return answer
