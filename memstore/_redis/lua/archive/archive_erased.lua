-- Notes that no object in A.folder has the redacted entries A.seqs any more, nor a summary that had
-- gone by A.stamp. A repeat does no harm. Answers {'ok'}.
--include state
local refusal = read_state() or wrong_keys(K.patches)
if refusal then return refusal end
for _, seq in ipairs(A.folder == S.archive and A.seqs or {}) do redis.call('HDEL', K.patches, '!' .. integer(seq)) end
if A.stamp and A.folder == S.archive and A.stamp == stamp_of_log() then redis.call('HDEL', K.patches, '!summaries') end
return {'ok'}
