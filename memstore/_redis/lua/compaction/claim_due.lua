-- Takes up to A.limit due sessions and moves their marks A.seconds on. The marks stay, so a
-- session whose job is lost comes due again. Answers {'ok', ids}.
--include base
--include clock
local refusal = wrong_type(K.due, 'zset')
if refusal then return refusal end
local ids = redis.call('ZRANGEBYSCORE', K.due, '-inf', seconds(now), 'LIMIT', 0, A.limit)
for _, id in ipairs(ids) do redis.call('ZADD', K.due, seconds(now + A.seconds), id) end
return {'ok', ids}
