-- Tells the processes that wait on the session that there is news on a topic: see `listener.py`.
--include state
local function announce(topic)
  local channel = session_key('news')
  if may('PUBLISH', channel, topic) then redis.pcall('PUBLISH', channel, topic) end
end
