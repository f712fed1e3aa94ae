-- Makes the two shared sets, and its owner's list and totals, agree with the session. Answers {'ok'} or {'absent'}.
-- With A.restoring, it only puts back what a change made from outside a script may have overwritten.
-- A session of the weight A.index_from is marked for the workers to look at its search index.
-- With A.archiving, so is one that has rows to archive.
--include due
--include archiving
--include litter
--include owner
--include weight
local refusal = open_session() or wrong_shared_sets()
if refusal then return refusal end
if not S.format then
  if not A.restoring then forget_session() end
  return {'absent'}
end
change_shared('ZADD', K.sessions, 'GT', S.updated, CALL.id)
if not A.restoring then tell_owner(owner(), {at = S.updated, count = number('count')}, true) end
if A.index_from and weight(number('tokens'), number('count')) >= A.index_from then
  change_shared('ZADD', K.reindex, 'NX', now_text, 'session ' .. CALL.id)
end
if has_feature('archive') and S.expires_ms then note_folder(S.expires_ms / 1000) end
if A.archiving and not wrong_keys(K.summaries, K.patches) and has_archiving_to_do() then change_shared('ZADD', K.archivable, 'NX', now_text, CALL.id) end
mark_due(not A.restoring)
return {'ok'}
