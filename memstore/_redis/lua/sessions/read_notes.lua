-- Answers {'ok', a JSON object of the session's forked hashes and strings, by name}.
--include state
local refusal = open_session()
if refusal then return refusal end
local notes = {}
for name, kind in pairs($notes) do
  local key = session_key(name)
  refusal = wrong_keys(key)
  if refusal then return refusal end
  if kind == 'string' then
    notes[name] = redis.call('GET', key) or nil
  else
    local flat = redis.call('HGETALL', key)
    notes[name] = flat[1] and {}
    for i = 1, #flat, 2 do notes[name][flat[i]] = flat[i + 1] end
  end
end
return {'ok', next(notes) and cjson.encode(notes) or '{}'}
