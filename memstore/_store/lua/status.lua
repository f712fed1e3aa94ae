-- Answers {'absent'}, or {'ok', state, now, size, verdict, checkpoints, lock holder, turn holder}.
--include due
local refusal = open_session(K.summaries, 'list', K.lock, 'string', K.turn, 'string')
if refusal then return refusal end
if not S.format then return {'absent'} end
local reason = verdict()
return {
  'ok', flat_state(), seconds(now), size(), reason, redis.call('LLEN', K.summaries),
  redis.call('GET', K.lock) or '', redis.call('GET', K.turn) or '',
}
