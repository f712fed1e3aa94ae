-- Refuses every write of the turn A.lease that is still on its way, so that it can be undone whole.
-- Answers {'ok', turn id, new generation, first seq, last seq}, or {'lost'} without the lease.
--include once
local early = open_once()
if early then return early end
if not S.format or redis.call('GET', K.turn) ~= A.lease then return remember({'lost'}) end
add('turn_generation', 1)
save()
return remember({'ok', S.turn_id, number('turn_generation'), number('turn_first'), number('turn_last')})
