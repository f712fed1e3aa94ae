-- Replaces entry A.seq, whose row starts with A.head in the session made at A.created,
-- with the tombstone in ARGV[2], and erases the summaries that end after it. Answers {'ok'}, {'absent'} or {'changed'}.
--include write
--include retire
--include rows
--include calls
--include erasures
--include live
--include opening
local early = begin_write(K.summaries)
if early then return early end
if not row_starts_with(A.seq, A.head, A.created) then return {'changed'} end

-- This needs no memory, so a full Redis lets the rest through.
redis.call('DEL', session_key('recalled'), session_key('indexing'))
replace_row(A.seq, ARGV[2])
retire_summaries_after(A.seq)
redis.call('HDEL', K.state, 'error', 'digest') -- A summariser's error, the memo or the title may quote it.
forget_opening(A.seq)
if has_feature('archive') and A.seq < number('offered') then -- See `archiving.py`.
  redis.call('HSET', session_key('patches'), '!' .. integer(A.seq), '')
end
drop_calls({{A.seq, A.seq + 1}})
end_live()
new_epoch(A.seq)
set('revision', CALL.op)
return end_write({'ok'})
