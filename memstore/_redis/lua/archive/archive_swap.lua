-- Takes the object A.name, of A.bytes, for the rows from A.start up to A.stop, the last of which starts with
-- A.head. Or else it is for the summary at the place A.summary, which has that head. It is new, or comes in place of
-- the object A.replacing. The fence: the log is as the caller read it at A.stamp, and A.deadline, after which a worker
-- may remove the object, has not come. A repeat does no harm. Answers {'ok'}, {'changed'} or {'absent'}.
--include clock
--include rows
--include summary_head
local refusal = open_session(K.objects, K.patches, K.summaries)
if refusal then return refusal end
if not S.format then return {'absent'} end
local place, name, is_same
if A.summary then
  local stored = redis.call('LINDEX', K.summaries, A.summary)
  name, is_same = object_of(stored) or '', stored and summary_head(stored).at == summary_head(A.head .. '\254').at
else
  place, name = object_at(A.start)
  is_same = A.replacing or A.start == number('archived') and row_starts_with(A.stop - 1, A.head)
end
if name == A.name then return confirmed({'ok'}) end
if not is_same or name ~= (A.replacing or '') then return {'changed'} end
if stamp_of_log() ~= A.stamp or now >= A.deadline or A.folder ~= S.archive then return {'changed'} end

redis.call('DEL', session_key('whole')) -- Needs no memory, so a full Redis lets the rest through.
local record = integer(A.bytes) .. ' ' .. A.name
if A.summary then
  redis.call('LSET', K.summaries, A.summary, A.head .. '\254' .. A.name)
elseif A.replacing then
  redis.call('LSET', K.objects, place, record)
  for seq = A.start, A.stop - 1 do redis.call('HDEL', K.patches, integer(seq)) end
else
  redis.call('RPUSH', K.objects, record)
end
set('archived', (A.summary or A.replacing) and number('archived') or A.stop) -- The version rises in any case.
save()
return {'ok'}
