-- Stores the data key in the wrapping A.wrapped. With A.sealed_at, notes that nothing is plain any more, if no
-- rows have come or gone since `kept` and `away` were that. A repeat does no harm. Answers {'ok'} or {'changed'}.
--include state
local refusal = read_state()
if refusal then return refusal end
if not S.data_key then return {'ok'} end
if A.sealed_at and (A.sealed_at[1] ~= number('kept') or A.sealed_at[2] ~= away()) then return {'changed'} end
if A.sealed_at then redis.call('HDEL', K.state, 'unsealed') end
set('data_key', A.wrapped)
save()
return confirmed({'ok'})
