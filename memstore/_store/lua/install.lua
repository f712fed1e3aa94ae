-- Makes a new session of the staging lists. A.staged maps 'messages' and 'summaries' to
-- {list, length}. A.state, A.runs, A.pins and A.reminder give the rest. Answers {'ok'}.
--include write
local early = begin_write(K.summaries, 'list', K.retractions, 'zset', K.pins, 'hash', K.reminder, 'string')
if early then return early end
if S.epoch ~= A.op then return {'exists'} end
for _, staged in pairs(A.staged) do
  if redis.call('LLEN', session_key(staged[1])) ~= staged[2] then return {'staging_lost'} end
end

for field, value in pairs(A.state) do set(field, value) end
set('appended', seconds(now))
save()
for name, staged in pairs(A.staged) do
  if staged[2] > 0 then
    redis.call('RENAME', session_key(staged[1]), session_key(name))
    redis.call('PERSIST', session_key(name))
  end
end
for _, run in ipairs(A.runs) do
  redis.call('ZADD', K.retractions, run[1], string.format('{"start":%d,"end":%d}', run[1], run[2]))
end
for name, text in pairs(A.pins) do redis.call('HSET', K.pins, name, text) end
if A.reminder then redis.call('SET', K.reminder, A.reminder) end
return end_write({'ok'})
