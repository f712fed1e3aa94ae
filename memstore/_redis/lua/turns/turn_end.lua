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

--include due
--include waiters
--include wake
local refusal = open_session(K.waiters, K.waiting) or wrong_shared_sets()
if refusal then return refusal end
leave_queue(A.token)
local holder = redis.call('GET', K.turn)
if holder and holder ~= A.lease then return {'ok'} end

redis.call('DEL', K.turn)
local next_token = first_waiter()
if next_token then
  announce('turn:' .. next_token)
  redis.call('RPUSH', session_key('wake:' .. next_token), 1) -- A waiter of the first release blocks on this.
  redis.call('EXPIRE', session_key('wake:' .. next_token), 5)
end
if S.format then mark_due() end
return {'ok'}
