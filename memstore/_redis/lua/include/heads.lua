-- The head of a new row.
local LARGE_ROW = $large_row

-- Gives the row for `place`, and moves that on.
local function next_row(place, tokens, is_prompt, tail)
  local seq, total = place.seq, place.total + tokens
  local head = place.prompt
    and string.format('{"seq":%d,"at":%s,"total":%d,"prompt":%d,"id":"%s",', seq, place.at, total, place.prompt, place.op)
    or string.format('{"seq":%d,"at":%s,"total":%d,"id":"%s",', seq, place.at, total, place.op)
  place.seq, place.total = seq + 1, total
  if is_prompt then place.prompt = seq end
  return head .. tail
end
