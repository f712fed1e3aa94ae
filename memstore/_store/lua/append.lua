-- Appends A.entries, all or none. Optional: A.key with A.digest, A.after, A.turn.
-- Answers {'ok', last seq}. A repeat, by operation or by key, gets the first answer.
--include write
--include fence
local early = begin_write() or turn_lost()
  or (A.key or A.turn and A.turn.key) and wrong_type(K.keys, 'hash', K.retractions, 'zset')
if early then return early end

local known = A.key and recall_key('append:' .. A.key)
if known then return known.digest == A.digest and end_quietly({'ok', known.last}) or {'key_reused', A.key} end
local last = A.after and (tonumber(S.last) or -1)
if last ~= A.after then return {'moved_on', last, A.after} end

local first = number('count')
push_entries()
if A.key then
  local record = {first = first, last = number('last'), digest = A.digest}
  redis.call('HSET', K.keys, 'append:' .. A.key, cjson.encode(record))
end
extend_turn()
return end_write({'ok', first + #A.entries - 1})
