-- Replaces entry A.seq, whose row starts with A.mark, with the tombstone in ARGV[2], and erases the
-- checkpoints that end after it. Answers {'ok'}, {'absent'} or {'changed'}.
--include write
--include retire
local early = begin_write(K.summaries, 'list')
if early then return early end
if string.sub(redis.call('LINDEX', K.messages, A.seq) or '', 1, #A.mark) ~= A.mark then return {'changed'} end

redis.call('LSET', K.messages, A.seq, ARGV[2])
retire_summaries_after(A.seq)
redis.call('HDEL', K.state, 'error') -- A summariser's error may quote the message.
set('epoch', A.op)
set('revision', A.op)
return end_write({'ok'})
