-- Gives an ownerless session to the owner A.to. A repeat does no harm.
-- Answers {'ok'}, {'absent'}, or {'not_yours'} if it is another's.
--include write
local early = begin_write()
if early then return early end
if owner() and owner() ~= A.to then return {'not_yours'} end
local refusal = not owner() and take_owner(A.to)
if refusal then return refusal end

set('revision', CALL.op)
save()
tell_owner(A.to, {at = S.updated}, true)
change_shared('ZADD', K.reindex, 'NX', now_text, 'owner ' .. A.to)
local answer = remember({'ok'})
apply_expiry()
return answer
