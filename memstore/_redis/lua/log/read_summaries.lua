-- Answers {'ok', the summaries from A.start to A.last}, which count as in LRANGE.
--include state
local refusal = open_session(K.summaries)
if refusal then return refusal end
return {'ok', redis.call('LRANGE', K.summaries, A.start, A.last)}
