-- The store's own record: see `litter.py`. One that has no id takes A.id, if that is given. With A.after, its beat
-- moves on, past that. A.written is a beat that the archive has had. Answers {'absent'}, or {'ok', id, beat, written}.
--include base
--include clock
local refusal = wrong_type(K.archive, 'hash')
if refusal then return refusal end
local v = redis.call('HMGET', K.archive, 'id', 'beat', 'written')
if not (v[1] or A.id) then return {'absent'} end
local id, beat, written = v[1] or A.id, tonumber(v[2]) or 0, math.max(tonumber(v[3]) or 0, A.written or 0)
if A.after then beat = math.max(beat + 1, A.after + 1, math.floor(now * 1000)) end
if A.id or A.after or A.written then
  redis.call('HDEL', K.archive, 'beat') -- Needs no memory, so a full Redis lets the rest through.
  redis.call('HSET', K.archive, 'id', id, 'beat', integer(beat), 'written', integer(written))
end
return {'ok', id, beat, written}
