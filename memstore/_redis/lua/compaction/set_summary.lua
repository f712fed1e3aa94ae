-- Replaces the newest summary, which ended at A.stop when the caller read it at A.stamp, with ARGV[2], of
-- A.tokens. Answers {'ok'}, {'absent'} or {'changed'}.
--include write
--include erasures
--include retire
local early = begin_write(K.summaries)
if early then return early end
if stamp_of_log() ~= A.stamp or number('folded') ~= A.stop then return {'changed'} end

redis.call('LSET', K.summaries, -1, ARGV[2])
set('summary_tokens', A.tokens)
add('corrected', 1)
note_retired(A.stop - 1)
new_epoch()
set('revision', CALL.op)
return end_write({'ok'})
