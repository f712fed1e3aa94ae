-- Answers {'ok', ids and scores}: the owner's newest A.limit sessions with a score below A.score, after all
-- those with that very score.
--include base
local refusal = wrong_type(K.sessions, 'zset')
if refusal then return refusal end
local tied = redis.call('ZCOUNT', K.sessions, A.score, A.score)
return {'ok', redis.call('ZREVRANGEBYSCORE', K.sessions, A.score, '(0', 'WITHSCORES', 'LIMIT', 0, A.limit + tied)}
