-- A stored summary's `start`, `end`, `at`, `folded_tokens` and `tokens`, which are never sealed.
local function summary_head(stored)
  local sealed_at = string.find(stored, '\255', 1, true)
  return cjson.decode(sealed_at and string.sub(stored, 1, sealed_at - 2) .. '}' or stored)
end
