-- Marks the approved call A.call as started, so that nobody runs it again. Its row, which the caller read at
-- A.stamp, becomes ARGV[2], which no longer says that it has not run. Answers {'ok'}, {'changed'} or {'gone'}.
--include write
--include fence
--include calls
local early = begin_write(K.calls)
if early and early[1] ~= 'absent' then return early end
early = turn_lost(A.turn)
if early then return early end
local seq, index, stage = open_call(A.call)
if stage ~= 'approved' then return {'gone'} end
if stamp_of_log() ~= A.stamp then return {'changed'} end

put_call(A.call, seq, index, 'started', '')
replace_row(seq, ARGV[2])
set('undo', CALL.op)
set('revision', CALL.op)
return end_write({'ok'})
