-- Comes before an object is written, for the rows up to A.stop, or with A.summary their summary, as they were at
-- A.stamp. A session that has no folder takes A.folder, and will keep its first A.lead rows for contexts.
-- A repeat does no harm. Answers {'ok', its folder}, {'changed'} or {'absent'}.
--include expiry
--include litter
local refusal = open_session(K.objects, K.patches, K.agents)
if refusal then return refusal end
if not S.format then return {'absent'} end
if stamp_of_log() ~= A.stamp then return {'changed'} end

redis.call('DEL', session_key('whole')) -- Needs no memory, so a full Redis lets the rest through.
if not S.archive then
  redis.call('RPUSH', K.objects, '')
  redis.call('HDEL', K.state, 'opening')
  set('archive', A.folder)
  set('lead', A.lead)
  set_feature('archive', true)
end
local offered = A.summary and 'offered_summaries' or 'offered'
if A.stop > number(offered) then set(offered, A.stop) end
save()
apply_expiry()
if S.expires_ms then note_folder(S.expires_ms / 1000) end
return confirmed({'ok', S.archive})
