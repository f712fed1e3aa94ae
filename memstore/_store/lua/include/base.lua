-- The server's clock, and the check that a key has the type that memstore gave it.
local clock = redis.call('TIME')
local now = clock[1] + clock[2] / 1e6
local now_text = clock[1] .. '.' .. string.sub('00000' .. clock[2], -6)

local function whole(number) return string.format('%d', number) end
local function seconds(number) return number == now and now_text or string.format('%.6f', number) end

-- Takes key, type, key, type... and gives a refusal for the first key that differs.
local function wrong_type(key, expected, ...)
  if not key then return end
  local found = redis.call('TYPE', key).ok
  if found ~= 'none' and found ~= expected then return {'wrong_type', key, found, expected} end
  return wrong_type(...)
end
