-- Changes to the two shared sets. On a sharded Redis they lie in other slots, so there the changes are
-- collected, for the caller to make afterwards. A failure does not stop the script.
--include base
local function change_shared(command, key, ...)
  if SHARDED then shared_changes[#shared_changes + 1] = {command, key, ...} else redis.pcall(command, key, ...) end
end

local function wrong_shared_sets()
  return not SHARDED and wrong_type(K.sessions, 'zset', K.due, 'zset')
end

local function forget_session()
  change_shared('ZREM', K.sessions, CALL.id)
  change_shared('ZREM', K.due, CALL.id)
end
