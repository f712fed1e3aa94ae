-- Replaces entry A.seq, whose row starts with A.head, with ARGV[2]: the same row with another `aside` or `held`, as
-- the caller read it at A.stamp. With A.retire, it erases the summaries that end after it.
-- Answers {'ok'}, {'absent'} or {'changed'}.
--include write
--include retire
--include rows
--include erasures
local early = begin_write(K.summaries)
if early then return early end
if stamp_of_log() ~= A.stamp or not row_starts_with(A.seq, A.head, S.created) then return {'changed'} end

replace_row(A.seq, ARGV[2])
if A.retire then
  retire_summaries_after(A.seq)
  new_epoch()
else
  set('undo', CALL.op)
end
set('revision', CALL.op)
return end_write({'ok'})
