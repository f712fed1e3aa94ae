-- A model's usage is stored as five numbers in a row: requests, input, output, cache reads and cache writes.
local function counts_in(text)
  local counts = {0, 0, 0, 0, 0}
  for i, count in ipairs({string.match(text or '', '^(%d+) (%d+) (%d+) (%d+) (%d+)$')}) do counts[i] = tonumber(count) end
  return counts
end

local function plus(text, more)
  local counts = counts_in(text)
  for i = 1, 5 do counts[i] = counts[i] + more[i] end
  return string.format('%d %d %d %d %d', unpack(counts))
end
