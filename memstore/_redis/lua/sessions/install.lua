-- Makes a new session of the staging lists. A.staged maps 'messages' and 'summaries' to
-- {list, length}, and perhaps 'mark' to a list that only has to be there. A.state, A.runs and A.notes give the rest. Answers {'ok'}.
--include write
local early = begin_write(K.summaries, K.retractions, K.pins, K.reminder, K.about)
if early then return early end
if S.epoch ~= CALL.op then return {'exists'} end
for _, staged in pairs(A.staged) do
  if redis.call('LLEN', session_key(staged[1])) ~= staged[2] then return {'staging_lost'} end
end

for field, value in pairs(A.state) do set(field, value) end
if A.notes.about then set_feature('about', true) end
set('appended', seconds(now))
save()
for name, staged in pairs(A.staged) do
  if staged[2] > 0 and name ~= 'mark' then
    redis.call('RENAME', session_key(staged[1]), session_key(name))
    redis.call('PERSIST', session_key(name))
  end
end
for _, run in ipairs(A.runs) do
  redis.call('ZADD', K.retractions, run[1], string.format('{"start":%d,"end":%d}', run[1], run[2]))
end
for name, note in pairs(A.notes) do
  if type(note) == 'string' then
    redis.call('SET', session_key(name), note)
  else
    for field, text in pairs(note) do redis.call('HSET', session_key(name), field, text) end
  end
end
return end_write({'ok'})
