-- Goes around each script of a session, and ends its answer with {version, flags, owner, shared_changes...}.
-- The version is that of the state, or minus the time if there is none. `executor.py` reads the flags.
-- A handle that came from an owner gets no further than this on anyone else's session.
if CALL.owner then
  local v = redis.pcall('HMGET', K.state, 'format', 'owner')
  if v[1] and v[2] ~= CALL.owner then return {'not_yours', {0, 0, ''}} end
end
-- A caller with keys must have the session's own: see `keyed.py`. What is staged for a session has it first.
local has_data_key = 0
if CALL.data_key then
  local v = redis.pcall('HMGET', K.state, 'format', 'data_key')
  local stored = v[2]
  for i, value in ipairs(stored and {} or redis.pcall('HGETALL', string.sub(K.state, 1, -#'state' - 1) .. 'staging')) do
    if i % 2 == 0 and value ~= '' then stored = value end
  end
  if stored then has_data_key = 1 else stored = CALL.offer and CALL.data_key or '' end
  if stored ~= CALL.data_key then return {'other_key', stored, {0, 0, ''}} end
  if CALL.seals and not v[2] and (v[1] or CALL.seals == 2) then return {'plain', {0, 0, ''}} end
end
local version, has_saved, remembered, unfinished, ended_expiry, shared_changes = nil, false, 0, 0, 0, {}
local has_gaps, is_asleep = 0, 0 -- See `include/rows.lua`.
local owned_by = '' -- Where the script has come across it.
local answer = (function()
--script
end)()
if answer.err then return answer end
if version and not has_saved then
  -- A replica may lag, so it must not answer. It refuses this write, which changes nothing on a primary.
  local refused = redis.pcall('DEL', string.sub(K.state, 1, -#'state' - 1) .. 'whole')
  if type(refused) == 'table' and string.find(refused.err, 'READONLY', 1, true) then return refused end
end
local flags = remembered + 2 * unfinished + 4 * ended_expiry + 8 * has_data_key + 16 * has_gaps + 32 * is_asleep
answer[#answer + 1] = {version or 0, flags, owned_by, unpack(shared_changes)}
return answer
