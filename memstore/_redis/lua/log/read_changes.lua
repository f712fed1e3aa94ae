-- Says what has changed since a session was cached: A.stamp, A.revision, A.count, and A.head, which is
-- the start of its last row. Answers {'absent'}, or
-- {'ok', stamp, count, last live seq, rows, settings, tail, owner}.
--
-- If the cached rows hold, `rows` are the new ones, if they are few. If not, they are about as many of the
-- newest as A.reader needs for a context of A.budget tokens, or of the stored policy's, and `tail` is
-- {the first one's seq, the retracted runs among them, the log's first rows, the runs among those}.
-- The settings come only if the revision has moved, and hold the policy only without A.budget.
-- If the session has an owner, `owner` is {its name, its state's version, the revision of its pins or '?'}.
--include usual_features
local function about(name)
  if not name then return {} end
  owned_by = name
  local key = string.match(K.state, '^[^{]*') .. 'owner:{' .. name .. '}:state'
  local w = not SHARDED and redis.pcall('HMGET', key, 'version', 'revision')
  if not w or w.err then return {name, 0, '?'} end
  return {name, tonumber(w[1]) or 0, w[2] or ''}
end
local FEW, FAR_BEHIND, MOST_ROWS = 16, 512, 2000
local v = redis.pcall('HMGET', K.state, 'format', 'count', 'last', 'epoch', 'undo', 'revision', 'version', 'largest')

-- The quick way, as in `include/quick.lua`.
local known, usual, gap = tonumber(v[7]) or 0, false, nil
if v[1] ~= '1' then usual, gap = usual_owner(v[1]) end
if usual ~= nil and v[6] == A.revision and not v[8] and v[4] .. ' ' .. (v[5] or '') == A.stamp and known >= math.abs(CALL.seen) then
  local count = tonumber(v[2]) or 0
  local is_near = 0 < A.count and A.count <= count and count - A.count <= FEW
  local rows = is_near and redis.pcall('LRANGE', K.messages, A.count - 1 - (gap or 0), count - (gap or 0)) or {}
  if rows[1] and #rows == count - A.count + 1 and string.sub(table.remove(rows, 1), 1, #A.head) == A.head then
    version = known
    return {'ok', A.stamp, count, tonumber(v[3]) or -1, rows, {}, {}, about(usual)}
  end
end

--include summaries
--include retractions
if v.err then return wrong_keys(K.state) or v end
local w = redis.call('HMGET', K.state, 'created', 'retracted', 'scale', 'tool_changes', 'mail_run', 'folded', 'tokens',
  'retracted_tokens', 'folded_tokens', 'policy.context_tokens')
S = setmetatable({
  format = v[1], count = v[2], last = v[3], epoch = v[4], undo = v[5], revision = v[6], version = v[7],
  largest = v[8], mail_run = w[5], folded = w[6], tokens = w[7], retracted_tokens = w[8], folded_tokens = w[9],
}, LAZY)
local refusal = wrong_state() or wrong_length()
if refusal then return refusal end
if not S.format then return {'absent'} end

local stamp, count = stamp_of_log(), number('count')
local settings = {}
if S.revision ~= A.revision then
  refusal = wrong_keys(K.summaries, K.pins, K.reminder)
  if refusal then return refusal end
  local values = A.budget and {} or redis.call('HMGET', K.state, $policy_fields)
  for i = 1, #values do values[i] = values[i] or '' end
  local summaries = redis.call('LLEN', K.summaries)
  settings = {
    w[1] or '', S.revision or '', tonumber(w[2]) or 0, tostring(tonumber(w[3]) or 1), w[4] or '', table.concat(values, '|'),
    summaries, summaries > 0 and summaries_between(-1, -1)[1] or '',
    redis.call('HGETALL', K.pins), redis.call('GET', K.reminder) or '',
  }
end

local is_near = 0 < A.count and A.count <= count and count - A.count <= FAR_BEHIND
if is_near and stamp == A.stamp and row_starts_with(A.count - 1, A.head) then
  local rows = count - A.count <= FEW and rows_between(A.count, count) or {}
  return {'ok', stamp, count, tonumber(S.last) or -1, rows, settings, {}, about(owner())}
end

-- A cut needs the rows of a third of the budget more than it keeps.
local floor = math.max(0, math.min(number('folded'), count - 1))
local tokens = math.max(1, number('tokens') - number('retracted_tokens') - number('folded_tokens'))
local share = 1.35 * (A.budget or tonumber(w[10]) or 0) / tokens
local has_runs = number('retracted_tokens') > 0
refusal = has_runs and wrong_keys(K.retractions)
if refusal then return refusal end
local rows, start = rows_for(A.reader, floor, count, math.min(MOST_ROWS, math.ceil(share * (count - floor)) + 4))
local first_rows = start > 0 and rows_between(0, math.min(count, S.largest and 1 or 4)) or {}
local tail = {start, has_runs and runs_in(start, count) or {}, first_rows, has_runs and runs_in(0, #first_rows) or {}}
return {'ok', stamp, count, tonumber(S.last) or -1, rows, settings, tail, about(owner())}
