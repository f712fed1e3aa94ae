-- Answers {'ok', now, marks, marks that are due, {id, time} of the earliest}. It writes nothing.
--include base
--include clock
local refusal = wrong_type(K.due, 'zset')
if refusal then return refusal end
return {
  'ok', now_text, redis.call('ZCARD', K.due), redis.call('ZCOUNT', K.due, '-inf', now_text),
  redis.call('ZRANGE', K.due, 0, 0, 'WITHSCORES'),
}
