-- Mailboxes. Each is a stream with one consumer group. Acknowledged mail is deleted, so a stream's
-- length is what it still owes. K.agents maps each name to 'joined', or, if no reader has come yet,
-- to the time of the last mail sent to it.
--include state
local GROUP, CONSUMER, MAX_AGENTS = 'memstore', 'reader', 1000

local function mailbox_key(agent) return session_key('mail:' .. agent) end

local function has_room_for(...)
  local new = 0
  for _, agent in ipairs({...}) do new = new + 1 - redis.call('HEXISTS', K.agents, agent) end
  return new == 0 or redis.call('HLEN', K.agents) + new <= MAX_AGENTS
end

local function remove_mail(key, id)
  if redis.call('EXISTS', key) == 0 then return 0 end
  redis.call('XACK', key, GROUP, id)
  return redis.call('XDEL', key, id)
end

local function split_id(id)
  local ms, number_in_ms = string.match(id, '^(%d+)-(%d+)$')
  return tonumber(ms), tonumber(number_in_ms)
end

local function is_after(id, other)
  local ms, n = split_id(id)
  local other_ms, other_n = split_id(other)
  return ms > other_ms or (ms == other_ms and n > other_n)
end
