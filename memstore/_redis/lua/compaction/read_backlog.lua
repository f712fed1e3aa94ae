-- Answers {'ok', now, marks, marks that are due, the id that has been due longest, its seconds}.
--include base
--include clock
local refusal = wrong_type(K.due, 'zset')
if refusal then return refusal end
local oldest = redis.call('ZRANGEBYSCORE', K.due, '-inf', now_text, 'WITHSCORES', 'LIMIT', 0, 1)
return {
  'ok', now_text, redis.call('ZCARD', K.due), redis.call('ZCOUNT', K.due, '-inf', now_text),
  oldest[1] or '', seconds(now - (oldest[2] or now)),
}
