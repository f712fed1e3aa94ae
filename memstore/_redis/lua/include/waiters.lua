-- Those who wait for the turn. K.waiters orders them by arrival; K.waiting holds the time by which
-- each must ask again or lose its place.
--include clock
--include state
local function leave_queue(token)
  redis.call('ZREM', K.waiters, token)
  redis.call('HDEL', K.waiting, token)
  redis.call('DEL', session_key('wake:' .. token))
end

local function first_waiter()
  while true do
    local token = redis.call('ZRANGE', K.waiters, 0, 0)[1]
    if not token or (tonumber(redis.call('HGET', K.waiting, token)) or 0) > now then return token end
    leave_queue(token)
  end
end
