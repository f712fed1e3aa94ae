-- Takes the turn from whoever has it. Answers {'ok', 1 if anyone had}.
--include once
--include release
local early = open_once(K.turn, K.waiters, K.waiting) or wrong_shared_sets()
if early then return early end
if redis.call('EXISTS', K.turn) == 0 then return {'ok', 0} end
pass_turn_on()
announce('interrupt')
return remember({'ok', 1})
