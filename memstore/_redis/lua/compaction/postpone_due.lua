-- Moves the mark of A.session, if it has one, to at least A.seconds from now. Answers {'ok'}.
--include base
--include clock
local refusal = wrong_type(K.due, 'zset')
if refusal then return refusal end
redis.call('ZADD', K.due, 'XX', 'GT', seconds(now + A.seconds), A.session)
return {'ok'}
