-- Lets a turn write only while it holds the lease. A `turn` is {lease, generation, key}, or absent.
--include log

local function turn_lost(turn)
  if not turn then return end
  if redis.call('GET', K.turn) ~= turn.lease or number('turn_generation') ~= turn.generation then
    return {'turn_lost'}
  end
end

-- Notes how far the turn reaches, for rolling it back and for reopening it by its key.
local function extend_turn(turn)
  if not turn then return end
  set('turn_last', S.last)
  local record = turn.key and known_key('turn:' .. turn.key)
  if record then
    record.last = number('last')
    redis.call('HSET', K.keys, 'turn:' .. turn.key, cjson.encode(record))
  end
end
