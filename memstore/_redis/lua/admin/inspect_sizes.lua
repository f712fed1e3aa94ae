-- The session's size at each of the falling A.times, worked out from the times in its log and its
-- summaries. Retracted entries count as if never written, and
-- archived ones as if they had always been there. It writes nothing. Answers {'ok', sizes}.
--include due
--include rows
--include summary_head
local MOST_RUNS = 100 -- With more than this among the times, the earliest sizes come out too low.
local refusal = open_session(K.summaries, K.retractions)
if refusal then return refusal end

-- Gives a function from an index to that item's time and figures. Each item is read once.
local function reader(read)
  local known = {[-1] = {at = 0, total = 0, folded_tokens = 0, tokens = 0}}
  return function(index)
    known[index] = known[index] or read(index)
    return known[index]
  end
end
local summary = reader(function(index) return summary_head(redis.call('LINDEX', K.summaries, index)) end)
local row = reader(function(seq)
  local at, total = string.match(row_at(seq), '^{"seq":%d+,"at":([^,]+),"total":(%d+)')
  if not at and away() > 0 then return {at = 0, total = math.max(number('folded_tokens'), number('away_tokens'))} end
  return {at = tonumber(at) or 0, total = tonumber(total) or 0}
end)

-- The last index up to `high` that was written by `time`, or -1. The answer is usually near `high`.
local function last_by(read, high, time)
  local low, step = high, 1
  while low >= 0 and read(low).at > time do
    high, low, step = low - 1, math.max(-1, low - step), step * 2
  end
  while low < high do
    local middle = math.floor((low + high + 1) / 2)
    if read(middle).at <= time then low = middle else high = middle - 1 end
  end
  return low
end

local runs = redis.call('ZREVRANGE', K.retractions, 0, MOST_RUNS - 1)
for i, run in ipairs(runs) do runs[i] = cjson.decode(run) end

local sizes, retracted = {}, number('retracted_tokens')
local seq, newest = number('count') - 1, redis.call('LLEN', K.summaries) - 1
for i, time in ipairs(A.times) do
  seq, newest = last_by(row, seq, time), last_by(summary, newest, time)
  local not_yet_written = 0
  for _, run in ipairs(runs) do
    if run['end'] - 1 <= seq then break end
    not_yet_written = not_yet_written + row(run['end'] - 1).total - row(math.max(seq, run.start - 1)).total
  end
  S.tokens, S.retracted_tokens = row(seq).total, retracted - not_yet_written
  S.folded_tokens, S.summary_tokens = summary(newest).folded_tokens, summary(newest).tokens
  sizes[i] = seq >= 0 and math.max(0, size()) or 0
end
has_gaps = 0
return {'ok', sizes}
