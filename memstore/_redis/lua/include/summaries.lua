-- Reads summaries as LRANGE does, with a gap for each that is in the archive.
--include rows
--include summary_head
local function summaries_between(start, last)
  local found = redis.call('LRANGE', K.summaries, start, last)
  for i, stored in ipairs(has_feature('archive') and found or {}) do
    local name = object_of(stored)
    if name then found[i] = gap('row', summary_head(stored).start, name) end
  end
  return found
end
