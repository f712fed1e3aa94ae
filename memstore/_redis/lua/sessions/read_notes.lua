-- Answers {'ok', the session's forked hashes and strings as {name, field or '', text}...}.
--include state
local refusal = open_session()
if refusal then return refusal end
local notes = {}
for name, kind in pairs($notes) do
  local key = session_key(name)
  refusal = wrong_keys(key)
  if refusal then return refusal end
  local flat = kind == 'string' and {'', redis.call('GET', key) or nil} or redis.call('HGETALL', key)
  for i = 2, #flat, 2 do notes[#notes + 1] = {name, flat[i - 1], flat[i]} end
end
return {'ok', notes}
