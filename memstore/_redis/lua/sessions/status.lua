-- Answers {'absent'}, or {'ok', state, now, size, verdict, summaries, lock holder, turn holder}.
--include due
local refusal = open_session(K.summaries, K.lock, K.turn)
if refusal then return refusal end
if not S.format then return {'absent'} end
owned_by = owner() or ''
local reason = verdict()
return {
  'ok', flat_state(), seconds(now), size(), reason, redis.call('LLEN', K.summaries),
  redis.call('GET', K.lock) or '', redis.call('GET', K.turn) or '',
}
