-- The rows at A.seqs that are not retracted. It stops early if they are large.
-- Answers {'ok', how many of the seqs it has done, rows}.
--include rows
--include retractions
local refusal = open_session(K.retractions)
if refusal then return refusal end
local rows, bytes = {}, 0
for done, seq in ipairs(A.seqs) do
  if bytes >= STEP_BYTES then return {'ok', done - 1, rows} end
  if seq < number('count') and not run_at(seq) then
    rows[#rows + 1] = row_at(seq)
    bytes = bytes + #rows[#rows]
  end
end
return {'ok', #A.seqs, rows}
