-- Answers {'ok', now, the end of the newest summary, the last turn that settled a call, the hash `calls`}.
--include clock
--include state
local refusal = open_session(K.calls)
if refusal then return refusal end
return {'ok', now_text, number('folded'), S.carried or '', redis.call('HGETALL', K.calls)}
