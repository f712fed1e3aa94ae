-- For each of A.messages, a segment's id and a number in it, gives {session, seq, how many of that session's come
-- before it there in a row, how many after}. Answers {'ok', those}, or {'changed'} if a segment has gone.
--include state
local refusal = read_state()
if refusal then return refusal end
local runs, found = {}, {}
for i, message in ipairs(A.messages) do
  local id, number = message[1], message[2]
  if not runs[id] then
    local stored = redis.call('HGET', K.search, id .. ' runs')
    if not stored then return {'changed'} end
    runs[id] = cjson.decode(stored)
  end
  for _, run in ipairs(runs[id]) do
    if number < run[3] then
      found[i] = {run[1], run[2] + number, number, run[3] - number - 1}
      break
    end
    number = number - run[3]
  end
end
return {'ok', found}
