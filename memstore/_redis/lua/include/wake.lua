-- Tells the processes that wait on the session that there is news on a topic: see `listener.py`.
--include base
local function announce(topic)
  local channel = string.sub(K.state, 1, -#'state' - 1) .. 'news'
  if may('PUBLISH', channel, topic) then redis.pcall('PUBLISH', channel, topic) end
end

-- `watched` is the field of the state that says until when anyone watches. `time` is in microseconds.
local function tell_watchers(watched, time)
  if watched and (tonumber(watched) or 0) * 1e6 > time then announce('changed') end
end
