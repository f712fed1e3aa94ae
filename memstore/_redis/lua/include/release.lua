-- Frees the turn, and wakes the next in line.
--include due
--include waiters
--include live
local function pass_turn_on()
  redis.call('DEL', K.turn)
  end_live()
  save()
  local next_token = first_waiter()
  if next_token then
    announce('turn:' .. next_token)
    redis.call('RPUSH', session_key('wake:' .. next_token), 1) -- A waiter of the first release blocks on this.
    redis.call('EXPIRE', session_key('wake:' .. next_token), 5)
  end
  if S.format then mark_due() end
end
