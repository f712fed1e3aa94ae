-- The rows at A.seqs that are not retracted. It stops early if they are large.
-- Answers {'ok', how many of the seqs it has done, rows}.
--include rows
--include retractions
local MOST_IN_A_ROW = 16 -- Neighbours are read together, since reaching the middle of a list takes time.
local refusal = open_session(K.retractions)
if refusal then return refusal end
local rows, bytes, done = {}, 0, 0
while done < #A.seqs and bytes < STEP_BYTES do
  local first, length = A.seqs[done + 1], 1
  while length < MOST_IN_A_ROW and A.seqs[done + length + 1] == first + length do length = length + 1 end
  local stop = math.min(first + length, number('count'))
  local found = rows_between(first, stop)
  for i, row in ipairs(found) do
    if number('retracted_tokens') == 0 or not run_at(first + i - 1) then rows[#rows + 1], bytes = row, bytes + weight_of(row) end
  end
  done = done + (first + #found < stop and #found or length)
end
return {'ok', done, rows}
