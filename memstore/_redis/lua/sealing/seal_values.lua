-- Puts ARGV[2...] at A.places of the key A.name, which is an A.type, wherever that still has a plain value. Every
-- writer of the session seals by now, so that is the one which the caller read, unless rows have moved; their heads
-- show that. A.records are {field, old, new} for the hash `keys`. A repeat does no harm. Answers {'ok'}.
--include seals
local key = session_key(A.name)
local refusal = read_state() or wrong_type(key, A.type)
if refusal then return refusal end
if not S.data_key then return {'ok'} end
local read, write = unpack(({list = {'LINDEX', 'LSET'}, hash = {'HGET', 'HSET'}, string = {}})[A.type])
for i, place in ipairs(A.places) do
  local old, new = read and redis.call(read, key, place) or not read and redis.call('GET', key), ARGV[i + 1]
  local head = A.name == 'messages' and string.sub(new, 1, is_sealed(new) - 1) or ''
  if old and old ~= '' and not string.find(old, '[\254\255]') and string.sub(old, 1, #head) == head then
    if read then redis.call(write, key, place, new) else redis.call('SET', key, new, 'KEEPTTL') end
  end
end
for _, record in ipairs(A.records) do
  if redis.call('HGET', key, record[1]) == record[2] then redis.call('HSET', key, record[1], record[3]) end
end
return {'ok'}
