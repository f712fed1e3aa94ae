-- Goes around each script of a session, and ends its answer with {version, flags, owner, shared_changes...}.
-- The version is that of the state, or minus the time if there is none. `executor.py` reads the flags.
-- A handle that came from an owner gets no further than this on anyone else's session.
if CALL.owner then
  local v = redis.pcall('HMGET', K.state, 'format', 'owner')
  if v[1] and v[2] ~= CALL.owner then return {'not_yours', {0, 0, ''}} end
end
local version, has_saved, remembered, unfinished, ended_expiry, shared_changes = nil, false, 0, 0, 0, {}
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
answer[#answer + 1] = {version or 0, remembered + 2 * unfinished + 4 * ended_expiry, owned_by, unpack(shared_changes)}
return answer
