-- Erases all that an owner has but its sessions and their list. Answers {'ok'}, or {'more'} to be run again.
--include state
local refusal = read_state() or wrong_type(K.groups, 'hash')
if refusal then return refusal end
for _, group in ipairs(redis.call('HRANDFIELD', K.groups, STEP_ITEMS)) do
  redis.call('UNLINK', session_key('index:' .. group))
  redis.call('HDEL', K.groups, group)
end
if redis.call('EXISTS', K.groups) == 1 then return {'more'} end
redis.call('UNLINK', K.state, K.pins, K.files, K.usage, K.counted, K.ops, K.search, K.indexing)
if redis.call('EXISTS', session_key('sessions')) == 0 then redis.call('UNLINK', K.unindexed) end
if version > 0 then version = -math.max(microseconds(), version + 1) end
return confirmed({'ok'})
