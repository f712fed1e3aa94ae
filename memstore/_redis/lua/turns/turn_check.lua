-- Answers {'ok', 1 if the holder of A.turn has been asked to stop}.
--include fence
local refusal = read_state() or turn_lost(A.turn)
if refusal then return refusal end
return {'ok', S.interrupted == string.match(A.turn.lease, '%S*$') and 1 or 0}
