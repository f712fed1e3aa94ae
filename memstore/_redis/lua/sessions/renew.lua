-- Extends the lease K.lease to A.ms from now, if A.holder still holds it. Answers {'ok'} or {'lost'}.
if redis.call('GET', K.lease) ~= A.holder then return {'lost'} end
redis.call('PEXPIRE', K.lease, A.ms)
return {'ok'}
