-- One moment of a session that may be damaged, so it trusts nothing and never refuses. It writes nothing.
-- Answers {'ok', state, the keys that exist as {name, type wanted, type found, ms to live, length}, 1 if it
-- should have a due mark, the refusal that its format draws or {}}.
--include due
local LENGTH = {list = 'LLEN', zset = 'ZCARD', stream = 'XLEN', hash = 'HLEN', string = 'STRLEN'}
local function is(key, wanted) return redis.call('TYPE', key).ok == wanted end

local types = $types
if is(K.agents, 'hash') then
  for _, agent in ipairs(redis.call('HKEYS', K.agents)) do types['mail:' .. agent] = 'stream' end
end
local keys = {}
for name, wanted in pairs(types) do
  local key = session_key(name)
  local found = redis.call('TYPE', key).ok
  if found ~= 'none' then
    local length = found == wanted and redis.call(LENGTH[found], key) or 0
    keys[#keys + 1] = {name, wanted, found, redis.call('PTTL', key), length}
  end
end

local state = is(K.state, 'hash') and redis.call('HGETALL', K.state) or {}
for i = 1, #state, 2 do S[state[i]] = state[i + 1] end
if not state[1] then S.format = false end
local judged, _, due_at = pcall(verdict)
return {'ok', state, keys, judged and due_at and redis.call('EXISTS', K.lock) == 0 and 1 or 0, S.format and wrong_format() or {}}
