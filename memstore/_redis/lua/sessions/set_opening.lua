-- Keeps ARGV[2] as the session's opening, if its log is still at A.stamp. A repeat does no harm. Answers {'ok'}.
--include opening
local refusal = read_state()
if refusal then return refusal end
if S.format and stamp_of_log() == A.stamp then keep_opening(' ' .. ARGV[2]) end
return {'ok'}
