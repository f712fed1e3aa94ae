-- Makes the call A.call approved or denied, as A.stage says, with the reason in ARGV[2]. The first decision stands.
-- Answers {'ok', 1 if this was it}, or {'absent'}.
--include write
--include calls
local early = begin_write(K.calls, K.keys)
if early then return early end
local seq, index, stage = open_call(A.call)
local settled = not seq and redis.call('HGET', K.keys, 'call:' .. A.call)
if settled then stage = cjson.decode(settled).stage elseif stage == 'started' then stage = 'approved' end
if not stage then return {'no_call', A.call} end
if stage == A.stage then return confirmed({'ok', 0}) end
if stage ~= 'waiting' then return {'decided', A.call, stage} end

put_call(A.call, seq, index, A.stage, ARGV[2])
count_calls(-1)
return end_write({'ok', 1})
