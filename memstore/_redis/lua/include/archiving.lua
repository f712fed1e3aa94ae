-- The one rule for which rows go to the archive, and for when a session's objects are looked at again.
--include clock
--include rows
--include summary_head
local FEWEST_ROWS, LONGEST_TURN = 32, 1000

local function is_idle()
  local after = S['policy.archive_after'] ~= 'null' and (policy('archive_after') or $archive_after)
  return after and now >= number('updated') + after and not has_feature('calls')
    and redis.call('EXISTS', K.turn, K.lock) == 0
end

-- Gives the seq up to which objects should have the rows. A turn may still be using an older summary.
local function worth_archiving(whole)
  local archived = number('archived')
  if whole then return number('count') end
  local is_worth_it = number('folded') - archived >= FEWEST_ROWS and redis.call('EXISTS', K.turn) == 0
  return is_worth_it and number('folded') or archived
end

-- The prompt of the turn in which the newest summary ends. The state has it once that row has left the list.
local function prompt_at_cut()
  local seq = math.min(number('folded'), number('count') - 1)
  if seq < 0 or not index_of(seq) then return number('prompt_at_cut') end
  return tonumber(string.match(row_at(seq) or '', '^{"seq":%d+,"at":[^,]+,"total":%d+,"prompt":(%d+)')) or 0
end

-- Contexts read the rows after the summary, and that prompt with the row before it.
local function first_in_use()
  local folded, prompt = number('folded'), prompt_at_cut()
  local is_near = number('lead') <= prompt and prompt <= folded and folded - prompt <= LONGEST_TURN
  return math.max(0, (is_near and prompt or math.min(folded, number('count') - 1)) - 1)
end

-- Gives the rows that the list should lack, as a start and a stop.
local function spare_rows(whole)
  local start, stop = 0, number('archived')
  if stop > 0 and not whole then start, stop = number('lead'), math.min(stop, first_in_use()) end
  if away() > 0 then start, stop = math.min(start, number('kept')), math.max(stop, number('kept') + away()) end
  return start, math.max(start, stop)
end

-- Gives the place of the first summary that an object should have and none has. The last two may be in use.
local function summary_to_archive(whole)
  local low, high = 0, redis.call('LLEN', K.summaries) - (whole and 2 or 3)
  if high < 0 or object_of(redis.call('LINDEX', K.summaries, high)) then return end
  while low < high do
    local middle = math.floor((low + high) / 2)
    if object_of(redis.call('LINDEX', K.summaries, middle)) then low = middle + 1 else high = middle end
  end
  return low
end

local function has_archiving_to_do()
  local whole = is_idle()
  local start, stop = spare_rows(whole)
  if worth_archiving(whole) > number('archived') or stop - start > away() then return true end
  if summary_to_archive(whole) then return true end
  for _, field in ipairs(has_feature('archive') and redis.call('HKEYS', session_key('patches')) or {}) do
    if string.sub(field, 1, 1) == '!' then return true end
  end
end
