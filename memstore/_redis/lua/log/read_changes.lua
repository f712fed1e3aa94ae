-- Says what has changed since a session was cached: A.stamp, A.revision, A.count, and A.head, which is
-- the start of its last row. Answers {'absent'}, or
-- {'ok', stamp, count, last live seq, 1 if the cached rows still hold, new rows, settings}.
-- New rows are given only if they are few, and the settings only if the revision has moved.
--include rows
local FEW = 16
local v = redis.pcall('HMGET', K.state, 'format', 'count', 'last', 'epoch', 'undo', 'revision', 'version', 'largest')
if v.err then return wrong_keys(K.state) or v end
S = setmetatable({
  format = v[1], count = v[2], last = v[3], epoch = v[4], undo = v[5], revision = v[6], version = v[7],
  largest = v[8],
}, LAZY)
local refusal = wrong_state() or wrong_length()
if refusal then return refusal end
if not S.format then return {'absent'} end

local stamp, count = stamp_of_log(), number('count')
local holds = stamp == A.stamp and 0 < A.count and A.count <= count and row_starts_with(A.count - 1, A.head)
local rows = holds and count - A.count <= FEW and rows_between(A.count, count) or {}

local settings = {}
if S.revision ~= A.revision then
  refusal = wrong_keys(K.summaries, K.pins, K.reminder)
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
