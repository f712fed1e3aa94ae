-- The session's state hash, as S. A missing field is false. Changes are collected by set() and written
-- by save(). The fields that an append needs are read at once, and any other when it is first used.
--include base
--include wake
local LAZY = {__index = function(known, field)
  known[field] = redis.call('HGET', K.state, field)
  return known[field]
end}
local S, changes, changed = setmetatable({}, LAZY), {}, 0

local function number(field) return tonumber(S[field]) or 0 end
local function policy(field) return tonumber(S['policy.' .. field]) end
local function stamp_of_log() return S.epoch .. ' ' .. (S.undo or '') end -- New after any undo or erasure.
local function owner() return tonumber(S.format) == 2 and S.owner end
local function session_key(name) return string.sub(K.state, 1, -#'state' - 1) .. name end

-- A number must be whole.
local function set(field, value)
  S[field], changes[changed + 1], changes[changed + 2], changed = value, field, value, changed + 2
end

local function add(field, amount) set(field, number(field) + amount) end

local function microseconds()
  local time = redis.call('TIME')
  return time[1] * 1e6 + time[2]
end

-- The version rises with each change, and from one session of an id to the next. Give `time` if it is known.
local function save(time)
  if changed == 0 then return end
  version = math.max(time or microseconds(), math.abs(version) + 1)
  redis.call('HSET', K.state, 'version', integer(version), unpack(changes, 1, changed))
  changed, has_saved = 0, true
  tell_watchers(S.watched, version)
end

-- With CALL.confirm, the caller will WAIT for replicas, which covers only what its own connection has
-- written. So a script that may have nothing to write, as a repeat has, makes a write that leaves no trace.
local function confirmed(answer)
  if CALL.confirm then
    local key = session_key('whole')
    redis.call('DEL', key) -- Needs no memory, so a full Redis lets the rest through.
    redis.call('SET', key, 1)
    redis.call('DEL', key)
  end
  return answer
end

-- Reads every field into S, and gives them as HGETALL does. It must come before any set().
local function flat_state()
  local flat = redis.call('HGETALL', K.state)
  for i = 1, #flat, 2 do S[flat[i]] = flat[i + 1] end
  return flat
end

-- Each `wrong_` function gives a refusal, or nothing. A session is in format 2 while it uses a feature.
local function wrong_format()
  if S.format == '1' or not S.format and redis.call('EXISTS', K.state) == 0 then return end
  if S.format ~= '2' or not S.features then return {'newer_format', S.format or 'none'} end
  local known = $features
  for feature in string.gmatch(S.features, '%S+') do
    if not known[feature] then return {'unknown_feature', feature} end
    if feature == 'sealed' and not (CALL.data_key or CALL.keyless) then return {'sealed'} end
  end
  if S.bulk then return {'unfinished'} end
end

local function has_feature(feature)
  return tonumber(S.format) == 2 and string.find(' ' .. (S.features or '') .. ' ', ' ' .. feature .. ' ', 1, true)
end

local function set_feature(feature, is_used)
  local features = {is_used and feature or nil}
  for other in string.gmatch(S.features or '', '%S+') do
    if other ~= feature then features[#features + 1] = other end
  end
  set('format', features[1] and 2 or 1)
  if features[1] then return set('features', table.concat(features, ' ')) end
  S.features = false
  redis.call('HDEL', K.state, 'features')
end

local function take_data_key()
  set('data_key', CALL.data_key)
  set_feature('sealed', true)
end

-- CALL.seen is the newest version that the caller has had.
local function wrong_state()
  version = S.format and number('version') or -microseconds()
  if version < 0 and CALL.seen > 0 or version >= 0 and version < math.abs(CALL.seen) then return {'behind'} end
  return wrong_format()
end

-- Holds some of the session's keys to the table in `keys.py`.
local function wrong_keys(...)
  if not ... then return end
  local types, proofs = $types, $proofs
  for _, key in ipairs({...}) do
    local name, found = string.match(key, '^%l+', #K.state - #'state' + 1), redis.call('TYPE', key).ok
    if found == 'none' then
      if proofs[name] and number(proofs[name]) > 0 then return {'missing', key} end
    elseif found ~= types[name] then
      return {'wrong_type', key, found, types[name]}
    end
  end
end

local function record_key(field, record)
  redis.call('HSET', K.keys, field, cjson.encode(record))
  set('has_keys', 1)
end

-- Whether a caller's key comes with other content than it first did.
local function is_reused(record, digest) return record.digest ~= digest and record.digest ~= CALL.plain_digest end

-- How many rows only the archive has.
local function away() return has_feature('archive') and number('away') or 0 end

local function wrong_length()
  local length = redis.pcall('LLEN', K.messages)
  if type(length) == 'table' then return wrong_keys(K.messages) or length end
  if length + away() ~= number('count') then return {'damaged', length + away(), number('count')} end
  if not S.format and redis.call('EXISTS', session_key('objects')) == 1 then return {'missing', K.state} end
end

local function read_state()
  local v = redis.pcall('HMGET', K.state, 'format', 'count', 'tokens', 'prompt', 'retracted_tokens',
    'folded_tokens', 'summary_tokens', 'overhead', 'scale', 'policy.compact_at_tokens', 'policy.ttl', 'version', 'watched')
  if v.err then return wrong_keys(K.state) or v end
  S = setmetatable({
    format = v[1], count = v[2], tokens = v[3], prompt = v[4], retracted_tokens = v[5], folded_tokens = v[6],
    summary_tokens = v[7], overhead = v[8], scale = v[9], ['policy.compact_at_tokens'] = v[10],
    ['policy.ttl'] = v[11], version = v[12], watched = v[13],
  }, LAZY)
  if v[11] == 'null' then S.expires_ms = false end
  return wrong_state()
end

-- Also checks the other keys given.
local function open_session(...)
  return read_state() or wrong_length() or wrong_keys(...)
end
