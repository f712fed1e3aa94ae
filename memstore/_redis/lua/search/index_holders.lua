-- Answers {'ok', those of the segments A.segments whose runs have any of A.needles}.
--include state
local refusal = read_state()
if refusal then return refusal end
local found = {}
for _, id in ipairs(A.segments) do
  local runs = redis.call('HGET', K.search, id .. ' runs') or ''
  for _, needle in ipairs(A.needles) do
    if string.find(runs, needle, 1, true) then
      found[#found + 1] = id
      break
    end
  end
end
return {'ok', found}
