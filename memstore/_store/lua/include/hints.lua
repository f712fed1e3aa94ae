-- Changes to the two shared sets. On a sharded Redis they lie in other slots, so there the changes are
-- collected, for the caller to make afterwards. A failure does not stop the script.
--include base
local function hint(command, key, ...)
  if SHARDED then hints[#hints + 1] = {command, key, ...} else redis.pcall(command, key, ...) end
end

local function wrong_hints()
  return not SHARDED and wrong_type(K.sessions, 'zset', K.due, 'zset')
end

local function forget_session()
  hint('ZREM', K.sessions, A.id)
  hint('ZREM', K.due, A.id)
end
