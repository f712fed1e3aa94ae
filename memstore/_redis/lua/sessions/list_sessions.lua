-- A page of A.limit ids and scores, newest first or with A.rising oldest first, after A.member with
-- A.score if those are given. If that member has moved, some of those with its score come again.
--include base
local refusal = wrong_type(K.sessions, 'zset')
if refusal then return refusal end
local on_a_replica = redis.pcall('ZREM', K.sessions, '') -- No session has that id.
if type(on_a_replica) == 'table' and string.find(on_a_replica.err, 'READONLY', 1, true) then return on_a_replica end

local rank = 0
if A.score then
  rank = redis.call('ZCOUNT', K.sessions, A.rising and '-inf' or '(' .. A.score, A.rising and '(' .. A.score or '+inf')
  local tied = redis.call(A.rising and 'ZRANGEBYSCORE' or 'ZREVRANGEBYSCORE', K.sessions, A.score, A.score)
  for i, member in ipairs(tied) do
    if member == A.member then rank = rank + i end
  end
end
return {'ok', redis.call(A.rising and 'ZRANGE' or 'ZREVRANGE', K.sessions, rank, rank + A.limit - 1, 'WITHSCORES')}
