-- Reads up to A.most rows from A.start up to A.stop: the first, or with A.backward the last.
-- Answers {'absent'}, or {'ok', stamp, count, created, the first row's seq, rows, the retracted runs that
-- touch them}. If A.most is 0, the runs are those of the whole range. With A.reader, it goes backward and
-- passes over others' mail.
--include rows
--include retractions
local refusal = open_session(K.retractions)
if refusal then return refusal end
if not S.format then return {'absent'} end
owned_by = owner() or ''
local stop = math.min(A.stop, number('count'))
local start, rows = math.min(A.start, stop), {}
if A.reader then
  rows, start = rows_for(A.reader, start, stop, A.most)
elseif A.most > 0 then
  if A.backward then start = math.max(start, stop - A.most) else stop = math.min(stop, start + A.most) end
  rows, start = rows_between(start, stop, A.backward)
  stop = start + #rows
end
return {'ok', stamp_of_log(), number('count'), S.created, start, rows, runs_in(start, stop)}
