-- Answers {'ok', {{scope, kind, reason, seconds to wait, calls that may start, answers}...}}. It writes nothing.
--include pauses
local refusal = wrong_type(K.limits, 'hash')
if refusal then return refusal end
local all, found = redis.call('HGETALL', K.limits), {}
for i = 1, #all, 2 do
  local limit = decode_limit(all[i + 1])
  if limit and limit.kind then
    local calls, wait = allowance(limit)
    found[#found + 1] = {all[i], limit.kind, limit.reason, seconds(wait), calls, limit.answers}
  end
end
return {'ok', found}
