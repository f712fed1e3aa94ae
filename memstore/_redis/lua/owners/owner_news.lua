-- On a sharded Redis, takes A.news of the session A.session: see `include/owner.lua`. With `coming`, the
-- session is about to be made, and is listed with minus that time. With `gone`, it was deleted then.
-- A repeat does no harm. Answers {'ok'}.
--include base
--include ledger
local refusal = wrong_type(K.sessions, 'zset', K.usage, 'hash', K.counted, 'hash')
if refusal then return refusal end
local base, news = string.sub(K.sessions, 1, -#'sessions' - 1), cjson.decode(A.news)
if news.gone then
  local listed = tonumber(redis.call('ZSCORE', K.sessions, A.session)) or 0
  if listed > 0 and listed <= tonumber(news.gone) then redis.call('ZREM', K.sessions, A.session) end
  note_gone(base, A.session)
elseif news.coming then
  redis.call('ZADD', K.sessions, '-' .. news.coming, A.session)
end
take_news(base, A.session, news)
return {'ok'}
