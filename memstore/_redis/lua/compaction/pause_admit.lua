-- Asks to start a call in A.scope. Answers {'ok', seconds to wait or 0 to go ahead, now}.
--include pauses
local refusal = wrong_type(K.limits, 'hash')
if refusal then return refusal end
local limit = decode_limit(redis.call('HGET', K.limits, A.scope))
if not (limit and limit.kind) then return {'ok', '0', now_text} end

local calls, wait = allowance(limit)
if calls == 0 then return {'ok', seconds(math.max(wait, 0.001)), now_text} end
limit.calls, limit.admitted_at = calls - 1, now
save_limit(A.scope, limit)
return {'ok', '0', now_text}
