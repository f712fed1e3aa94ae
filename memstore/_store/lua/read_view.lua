-- Says what has changed since a cached view: A.stamp, A.revision, A.count, and A.mark, which is
-- the start of its last row. Answers {'absent'}, or
-- {'ok', stamp, count, last live seq, 1 if the cached rows still hold, new rows, settings}.
-- New rows are given only if they are few and small, and the settings only if the revision has moved.
--include state
local FEW, FEW_BYTES = 16, 2097152
local v = redis.pcall('HMGET', K.state, 'format', 'count', 'last', 'epoch', 'undo', 'revision', 'version')
if v.err then return wrong_type(K.state, 'hash') or v end
S = setmetatable({
  format = v[1], count = v[2], last = v[3], epoch = v[4], undo = v[5], revision = v[6], version = v[7],
}, LAZY)
local refusal = wrong_state() or wrong_length()
if refusal then return refusal end
if not S.format then return {'absent'} end

local stamp, count = stamp_of_log(), number('count')
local holds = stamp == A.stamp and 0 < A.count and A.count <= count
local rows = {}
holds = holds and string.sub(redis.call('LINDEX', K.messages, whole(A.count - 1)), 1, #A.mark) == A.mark
if holds and count - A.count <= FEW then
  local bytes = 0
  for seq = A.count, count - 1 do
    if bytes > FEW_BYTES then
      rows = {}
      break
    end
    rows[#rows + 1] = redis.call('LINDEX', K.messages, whole(seq))
    bytes = bytes + #rows[#rows]
  end
end

local settings = {}
if S.revision ~= A.revision then
  refusal = wrong_keys(K.summaries, 'list', K.pins, 'hash', K.reminder, 'string')
  if refusal then return refusal end
  settings = {
    flat_state(),
    redis.call('LLEN', K.summaries),
    redis.call('LINDEX', K.summaries, -1) or '',
    redis.call('HGETALL', K.pins),
    redis.call('GET', K.reminder) or '',
  }
end
return {'ok', stamp, count, tonumber(S.last) or -1, holds and 1 or 0, rows, settings}
