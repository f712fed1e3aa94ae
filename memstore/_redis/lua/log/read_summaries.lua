-- Answers {'ok', the summaries from A.start to A.last}, which count as in LRANGE.
--include summaries
local refusal = open_session(K.summaries)
if refusal then return refusal end
return {'ok', summaries_between(A.start, A.last)}
