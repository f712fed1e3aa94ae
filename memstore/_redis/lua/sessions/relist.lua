-- Makes the two shared sets, and its owner's list and totals, agree with the session. Answers {'ok'} or {'absent'}.
-- With A.restoring, it only puts back what a change made from outside a script may have overwritten.
--include due
--include owner
local refusal = open_session() or wrong_shared_sets()
if refusal then return refusal end
if not S.format then
  if not A.restoring then forget_session() end
  return {'absent'}
end
change_shared('ZADD', K.sessions, 'GT', S.updated, CALL.id)
if not A.restoring then tell_owner(owner(), {at = S.updated}, true) end
mark_due(not A.restoring)
return {'ok'}
