-- Takes the object A.name, of A.bytes, for the rows from A.start up to A.stop, the last of which starts with
-- A.head. It comes after the others, or in place of the object A.replacing. The fence: the log is as the caller read
-- it at A.stamp, and A.deadline, after which a worker may remove the object, has not come.
-- A repeat does no harm. Answers {'ok'}, {'changed'} or {'absent'}.
--include clock
--include rows
local refusal = open_session(K.objects, K.patches)
if refusal then return refusal end
if not S.format then return {'absent'} end
local place, name = object_at(A.start)
if name == A.name then return confirmed({'ok'}) end
if stamp_of_log() ~= A.stamp or now >= A.deadline or A.folder ~= S.archive then return {'changed'} end
if name ~= (A.replacing or '') or not A.replacing and A.start ~= number('archived') then return {'changed'} end
if not A.replacing and not row_starts_with(A.stop - 1, A.head) then return {'changed'} end

redis.call('DEL', session_key('whole')) -- Needs no memory, so a full Redis lets the rest through.
local record = integer(A.bytes) .. ' ' .. A.name
if A.replacing then
  redis.call('LSET', K.objects, place, record)
  for seq = A.start, A.stop - 1 do redis.call('HDEL', K.patches, integer(seq)) end
else
  redis.call('RPUSH', K.objects, record)
  set('archived', A.stop)
end
set('offered', number('offered')) -- So that the version rises.
save()
return {'ok'}
