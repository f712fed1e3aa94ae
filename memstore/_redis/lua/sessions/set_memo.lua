-- Keeps the memo in ARGV[2] in the state, unless something was erased since A.epoch.
-- A repeat does no harm. Answers {'ok'} or {'changed'}.
if redis.call('HGET', K.state, 'epoch') ~= A.epoch then return {'changed'} end
if not CALL.data_key and redis.call('HGET', K.state, 'data_key') then return {'sealed'} end
redis.call('HSET', K.state, 'digest', ARGV[2])
return {'ok'}
