-- Retracts A.runs, a rising list of {start, stop} in which A.tokens were live when the caller read
-- them at A.stamp. Optional: A.turn. Answers {'ok'}, {'absent'}, or {'changed'} to have it read again.
--include write
--include fence
--include retire
--include calls
--include live
--include opening
local early = begin_write(K.retractions, K.summaries) or turn_lost(A.turn)
if early then return early end
if stamp_of_log() ~= A.stamp then return {'changed'} end

for _, run in ipairs(A.runs) do
  local before, after = run_at(run[1] - 1), run_at(run[2])
  local start, stop = before and before.start or run[1], after and after['end'] or run[2]
  redis.call('ZREMRANGEBYSCORE', K.retractions, start, stop)
  redis.call('ZADD', K.retractions, start, string.format('{"start":%d,"end":%d}', start, stop))
  add('retracted', run[2] - run[1])
end
retire_summaries_after(A.runs[1][1])
local tail = run_at(number('count') - 1)
set('last', (tail and tail.start or number('count')) - 1)
add('retracted_tokens', A.tokens)
forget_opening(A.runs[1][1])
drop_calls(A.runs)
end_live()
set('undo', CALL.op)
set('revision', CALL.op)
return end_write({'ok'})
