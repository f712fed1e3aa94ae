-- See `_storage/sealing.py`.
--include state
local function is_sealed(value) return string.find(value, '\255', 1, true) end

-- Sealed texts cannot be compared, so this tells a file from any later one: its nonce, or that it is still plain.
local function seal_of(text)
  if not (text and S.data_key) then return '' end
  return is_sealed(text) and table.concat({string.byte(text, 3, 14)}, ' ') or 'plain'
end

local SEAL_BYTES = 30
local function text_bytes(value) return value and #value - (is_sealed(value) and SEAL_BYTES or 0) or 0 end
