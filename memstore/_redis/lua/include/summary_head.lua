-- A stored summary's `start`, `end`, `at`, `folded_tokens` and `tokens`. They are followed by the rest, which may be
-- sealed, or by the byte FE and the name of the object that has it.
local function summary_head(stored)
  local rest_at = string.find(stored, '[\254\255]')
  return cjson.decode(rest_at and string.sub(stored, 1, rest_at - 2) .. '}' or stored)
end

local function object_of(stored) return string.match(stored or '', '^[%w{":,._+-]*\254(.*)$') end
