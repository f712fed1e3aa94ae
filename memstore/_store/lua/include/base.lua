-- The server's clock, and the check that a key has the type that memstore gave it.
local clock = redis.call('TIME')
local now = tonumber(clock[1]) + tonumber(clock[2]) / 1e6

local function whole(number) return string.format('%d', number) end
local function seconds(number) return string.format('%.6f', number) end

-- Takes key, type, key, type... and gives a refusal for the first key that differs.
local function wrong_type(...)
  local expected = {...}
  for i = 1, #expected, 2 do
    local found = redis.call('TYPE', expected[i]).ok
    if found ~= 'none' and found ~= expected[i + 1] then
      return {'wrong_type', expected[i], found, expected[i + 1]}
    end
  end
end
