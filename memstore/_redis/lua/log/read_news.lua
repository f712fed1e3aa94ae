-- A watcher's look at the session, which also has writers announce their changes for the next minute.
-- It has had the entries before A.position, or without that starts at the end; A.summaries summaries; and
-- A.pieces pieces of the live text A.live. It gets the retracted runs unless A.retracted entries still are.
-- Answers {'same'} if the session is still at A.version, {'absent'}, or 'ok' and the fields of `LogNews`.
--include clock
--include summaries
--include retractions
--include erasures
local WATCHED_FOR, MOST_ROWS, MOST_SUMMARIES = 60, 100, 16
local refusal = read_state()
if refusal then return refusal end
local watched = integer(now + WATCHED_FOR)
if not S.format then
  redis.pcall('SET', K.watched, watched, 'EX', WATCHED_FOR)
  return {'absent'}
end
if number('watched') < now + WATCHED_FOR / 2 then redis.pcall('HSET', K.state, 'watched', watched) end
-- The first release does not move the version, so what it can change is compared too.
if A.version == version and A.position == number('count') and A.retracted == number('retracted')
  and A.summaries == number('compacted') + number('corrected') and A.erasures_base == erasures() then
  return {'same'}
end
refusal = wrong_length()
if refusal then return refusal end

local v = redis.call('HMGET', K.state, 'created', 'epoch', 'erasures', 'retracted', 'compacted', 'corrected',
  'pending_changes', 'largest')
S.epoch, S.erasures, S.largest = v[2], v[3], v[8]
local count, retracted = number('count'), tonumber(v[4]) or 0
local position = math.min(A.position or count, count)
local head = head_before(position)
local rows = rows_between(position, math.min(count, position + MOST_ROWS))
local runs = retracted ~= A.retracted and retracted > 0 and runs_in(0, count) or {}

local made, summaries, live, pieces = (tonumber(v[5]) or 0) + (tonumber(v[6]) or 0), {}, '', {}
if position + #rows == count then
  local new = math.min(made - (A.summaries or made), MOST_SUMMARIES)
  if new > 0 then summaries = summaries_between(-new, -1) end
  local id, lease = string.match(has_feature('live') and redis.call('LINDEX', K.live, 0) or '', '^(%S+) (.*)$')
  if id and redis.call('GET', K.turn) == lease then
    live, pieces = id, redis.call('LRANGE', K.live, id == A.live and A.pieces + 1 or 1, -1)
  end
end
local base, erased, seqs = erasures()
return {'ok', version, v[1], count, position, head, rows, retracted, runs, base, erased, seqs, made, summaries,
  tonumber(v[7]) or 0, live, pieces}
