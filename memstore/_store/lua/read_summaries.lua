-- Answers {'ok', the checkpoints from A.start to A.last}, which count as in LRANGE.
--include state
local refusal = open_session(K.summaries, 'list')
if refusal then return refusal end
return {'ok', redis.call('LRANGE', K.summaries, A.start, A.last)}
