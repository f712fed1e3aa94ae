-- Answers {'ok', the revision of the owner's pins, the whole of its hash A.name}. If that revision is
-- A.unless, the hash is left out.
--include state
local key = session_key(A.name)
local refusal = read_state() or wrong_type(key, 'hash')
if refusal then return refusal end
local revision = S.revision or ''
return {'ok', revision, revision == A.unless and {} or redis.call('HGETALL', key)}
