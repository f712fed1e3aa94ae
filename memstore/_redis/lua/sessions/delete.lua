-- Erases the session. Without A.created it only answers {'found', created, 1 if it is a fork, owner, its folder in
-- the archive}; the caller sends that back, so that a repeat cannot erase a new session of the same id. It answers
-- so again if the folder is not A.folder. Otherwise it answers {'ok'} or {'absent'}.
--include litter
--include expiry
--include shared_sets
--include owner
--include weight
local refusal = read_state() or wrong_type(K.messages, 'list', K.agents, 'hash', K.staging, 'hash') or wrong_shared_sets()
if refusal then return refusal end
local created = S.created or 'damaged'
local exists = redis.call('EXISTS', K.state, K.messages, K.summaries, K.agents, K.pins, K.staging, K.objects) > 0
if exists and A.created and A.created ~= created then return confirmed({'ok'}) end
if exists and (not A.created or (S.archive or '') ~= A.folder) then
  return {'found', created, number('forked'), owner() or '', S.archive or ''}
end

local name = owner()
if weight(number('tokens'), number('count')) >= INDEX_FROM then change_shared('ZREM', K.reindex, 'session ' .. CALL.id) end
if name and SHARDED then
  tell_owner(name, {gone = now_text})
elseif name then
  redis.pcall('ZREM', owners_keys(name) .. 'sessions', CALL.id)
  redis.pcall('HDEL', owners_keys(name) .. 'counted', CALL.id)
  pcall(note_gone, owners_keys(name), CALL.id)
end
for _, list in ipairs(redis.call('HKEYS', K.staging)) do redis.call('UNLINK', session_key(list)) end
for _, name in ipairs($passing) do redis.call('UNLINK', session_key(name)) end
redis.call('UNLINK', unpack(lasting_keys(true)))
if exists then version = -math.max(microseconds(), version + 1) end
tell_watchers(S.watched, math.abs(version))
forget_session()
if S.archive then note_folder(now) end
return (exists or A.created) and confirmed({'ok'}) or {'absent'}
