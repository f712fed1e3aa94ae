-- Gives up the lease A.lease, or the place of A.token in the queue, and wakes the next in line.
-- A repeat does no harm. Answers {'ok'}.
--include quick
local is_alone = redis.pcall('GET', K.turn) == A.lease and redis.call('EXISTS', K.waiters, K.waiting) == 0
local quiet = is_alone and quiet_state(0)
if quiet then
  redis.call('DEL', K.turn)
  version, has_saved = quiet[11], true
  return {'ok'}
end

--include release
local refusal = open_session(K.waiters, K.waiting) or wrong_shared_sets()
if refusal then return refusal end
leave_queue(A.token)
local holder = redis.call('GET', K.turn)
if holder and holder ~= A.lease then return {'ok'} end

pass_turn_on()
return {'ok'}
