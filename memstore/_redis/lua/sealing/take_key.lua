-- Gives the caller's data key to a session that has none, or with A.of_owner to an owner. What it has is plain until
-- `rekey` has come by, but for what can be made again, which goes now. A repeat does no harm. Answers {'ok'}.
--include live
local refusal = read_state()
if refusal then return refusal end
if S.data_key or not (S.format or A.of_owner) then return {'ok'} end
redis.call('DEL', K.search, K.indexing, K.recalled)
end_live()
if S.format then set('unsealed', 1) end
take_data_key()
save()
has_data_key = 1
return {'ok'}
