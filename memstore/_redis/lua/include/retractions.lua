-- The retractions set holds runs that neither overlap nor touch, scored by their start.
-- Gives the run that holds `seq`, if one does.
local function run_at(seq)
  local found = redis.call('ZREVRANGEBYSCORE', K.retractions, seq, '-inf', 'LIMIT', 0, 1)[1]
  local run = found and cjson.decode(found)
  if run and run['end'] > tonumber(seq) then return run end
end

-- The runs that touch the entries from `start` up to `stop`, as stored.
local function runs_in(start, stop)
  local first = run_at(start)
  return redis.call('ZRANGEBYSCORE', K.retractions, first and first.start or start, '(' .. stop)
end
