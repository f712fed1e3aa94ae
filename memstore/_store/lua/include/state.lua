-- The session's state hash, as S. Changes are collected by set() and written by save().
-- The fields that an append needs are read at once, and any other when it is first used.
--include base
local changes, looked_up = {}, {}
local S = setmetatable({}, {__index = function(known, field)
  if looked_up[field] then return end
  looked_up[field] = true
  known[field] = redis.call('HGET', K.state, field) or nil
  return known[field]
end})

local function number(field) return tonumber(S[field]) or 0 end
local function policy(field) return tonumber(S['policy.' .. field]) end
local function stamp_of_log() return S.epoch .. ' ' .. (S.undo or '') end -- New after any undo or erasure.
local function session_key(name) return string.sub(K.state, 1, -#'state' - 1) .. name end

local function set(field, value)
  if type(value) == 'number' then value = whole(value) end
  if rawget(S, field) ~= value then
    S[field] = value
    changes[#changes + 1] = field
    changes[#changes + 1] = value
  end
end

local function add(field, amount) set(field, number(field) + amount) end

local function save()
  if #changes > 0 then redis.call('HSET', K.state, unpack(changes)) end
  changes = {}
end

-- Reads every field into S, and gives them as HGETALL does. It must come before any set().
local function flat_state()
  local flat = redis.call('HGETALL', K.state)
  for i = 1, #flat, 2 do S[flat[i]] = flat[i + 1] end
  return flat
end

local function read_fields(...)
  local fields, values = {...}, redis.pcall('HMGET', K.state, ...)
  if values.err then return wrong_type(K.state, 'hash') or values end
  for i = 1, #fields do
    if values[i] then S[fields[i]] = values[i] else looked_up[fields[i]] = true end
  end
end

local function read_usual_fields()
  return read_fields(
    'format', 'count', 'tokens', 'prompt', 'retracted_tokens', 'folded_tokens', 'summary_tokens',
    'overhead', 'scale', 'policy.compact_at_tokens', 'policy.ttl', 'expires_ms')
end

local function wrong_format()
  if tonumber(S.format) ~= FORMAT and (S.format or redis.call('EXISTS', K.state) == 1) then
    return {'newer_format', S.format or 'none', FORMAT}
  end
end

local function wrong_length()
  local length = redis.pcall('LLEN', K.messages)
  if type(length) == 'table' then return wrong_type(K.messages, 'list') or length end
  if length ~= number('count') then return {'damaged', length, number('count')} end
end

-- These check the session, and the types of the other keys given. They give a refusal, or nothing.
local function read_state(...)
  return read_usual_fields() or wrong_format() or wrong_type(K.messages, 'list', ...)
end

local function open_session(...)
  return read_usual_fields() or wrong_format() or wrong_length() or wrong_type(...)
end
