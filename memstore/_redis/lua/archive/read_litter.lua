-- Answers {'ok', how many members are due, up to A.limit of those as {member, time}}.
--include base
--include clock
local refusal = wrong_type(K.litter, 'zset')
if refusal then return refusal end
local due, flat = {}, redis.call('ZRANGEBYSCORE', K.litter, '-inf', now_text, 'WITHSCORES', 'LIMIT', 0, A.limit)
for i = 1, #flat, 2 do due[#due + 1] = {flat[i], flat[i + 1]} end
return {'ok', redis.call('ZCOUNT', K.litter, '-inf', now_text), due}
