-- Replaces entry A.seq, whose row starts with A.head, with ARGV[2]: the same row with another `aside`, as
-- the caller read it at A.stamp. Answers {'ok'}, {'absent'} or {'changed'}.
--include write
--include rows
local early = begin_write()
if early then return early end
if stamp_of_log() ~= A.stamp or not row_starts_with(A.seq, A.head) then return {'changed'} end

replace_row(A.seq, ARGV[2])
set('undo', CALL.op)
set('revision', CALL.op)
return end_write({'ok'})
