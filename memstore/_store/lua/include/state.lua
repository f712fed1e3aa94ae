-- The session's state hash, read into S. Changes are collected by set() and written by save().
--include base
local S, changes = {}, {}

local function number(field) return tonumber(S[field]) or 0 end
local function policy(field) return tonumber(S['policy.' .. field]) end
local function policy_says(field) return S['policy.' .. field] == 'true' end
local function stamp_of_log() return S.epoch .. ' ' .. (S.undo or '') end -- New after any undo or erasure.
local function session_key(name) return string.sub(K.state, 1, -#'state' - 1) .. name end

local function set(field, value)
  if type(value) == 'number' then value = whole(value) end
  if S[field] ~= value then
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

local function flat_state()
  local flat = {}
  for field, value in pairs(S) do
    flat[#flat + 1] = field
    flat[#flat + 1] = value
  end
  return flat
end

-- Fills S, after checking the types of the other keys given. Gives a refusal, or nothing.
local function read_state(...)
  local refusal = wrong_type(K.state, 'hash', K.messages, 'list', ...)
  if refusal then return refusal end
  local flat = redis.call('HGETALL', K.state)
  for i = 1, #flat, 2 do S[flat[i]] = flat[i + 1] end
  if #flat > 0 and tonumber(S.format) ~= FORMAT then return {'newer_format', S.format or 'none', FORMAT} end
end

local function open_session(...)
  local refusal = read_state(...)
  if refusal then return refusal end
  local length = redis.call('LLEN', K.messages)
  if length ~= number('count') then return {'damaged', length, number('count')} end
end
