-- The rows at A.seqs that are not retracted. Answers {'ok', rows}.
--include state
--include retractions
local refusal = open_session(K.retractions, 'zset')
if refusal then return refusal end
local rows = {}
for _, seq in ipairs(A.seqs) do
  if seq < number('count') and not run_at(seq) then rows[#rows + 1] = redis.call('LINDEX', K.messages, seq) end
end
return {'ok', rows}
