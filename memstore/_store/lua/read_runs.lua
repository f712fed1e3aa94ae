-- Goes with a page of the log, from A.start up to A.stop.
-- Answers {'absent'} or {'ok', stamp, count, created, the retracted runs that touch the page}.
--include state
--include retractions
local refusal = open_session(K.retractions, 'zset')
if refusal then return refusal end
if not S.format then return {'absent'} end
return {'ok', stamp_of_log(), number('count'), S.created, runs_in(A.start, A.stop)}
