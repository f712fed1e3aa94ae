-- The server's clock, in seconds.
local clock = redis.call('TIME')
local now = clock[1] + clock[2] / 1e6
local now_text = clock[1] .. '.' .. string.sub('00000' .. clock[2], -6)

local function seconds(number) return number == now and now_text or string.format('%.6f', number) end
