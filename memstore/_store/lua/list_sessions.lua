-- A page of A.limit ids and scores, newest first, after A.member with A.score if those are given.
--include base
local refusal = wrong_type(K.sessions, 'zset')
if refusal then return refusal end
local rank = 0
if A.score then
  rank = redis.call('ZCOUNT', K.sessions, '(' .. A.score, '+inf')
  -- Equal scores are rare, and lie in falling order of id.
  local tied = redis.call('ZREVRANGEBYSCORE', K.sessions, A.score, A.score)
  for i, member in ipairs(tied) do
    if member == A.member then rank = rank + i end
  end
end
return {'ok', redis.call('ZREVRANGE', K.sessions, rank, rank + A.limit - 1, 'WITHSCORES')}
