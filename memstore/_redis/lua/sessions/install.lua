-- Makes a new session of the staging lists. A.staged maps 'messages' and 'summaries' to
-- {list, length}, and perhaps 'mark' to a list that only has to be there. A.state and A.runs give the
-- rest, and A.notes the key and any field of each text in ARGV[2...]. Answers {'ok'}.
--include write
local early = begin_write(K.summaries, K.retractions, K.pins, K.reminder, K.about)
if early then return early end
if S.epoch ~= CALL.op then return {'exists'} end
for _, staged in pairs(A.staged) do
  if redis.call('LLEN', session_key(staged[1])) ~= staged[2] then return {'staging_lost'} end
end

for field, value in pairs(A.state) do set(field, value) end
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
for i, note in ipairs(A.notes) do
  local key = session_key(note[1])
  if note[2] == '' then redis.call('SET', key, ARGV[i + 1]) else redis.call('HSET', key, note[2], ARGV[i + 1]) end
  if note[1] == 'about' then set_feature('about', true) end
end
return end_write({'ok'})
