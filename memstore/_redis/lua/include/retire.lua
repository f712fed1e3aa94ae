-- Removing summaries.
--include state
--include summary_head

-- How many summaries end at `seq` or before, by bisection, and the last of those.
local function summaries_up_to(seq)
  local kept, beyond, newest = 0, redis.call('LLEN', K.summaries), {}
  while kept < beyond do
    local middle = math.floor((kept + beyond) / 2)
    local summary = summary_head(redis.call('LINDEX', K.summaries, middle))
    if summary['end'] <= seq then kept, newest = middle + 1, summary else beyond = middle end
  end
  return kept, newest
end

-- Those that end after `seq` have gone, so any objects of theirs must go too: see `archiving.py`.
local function note_retired(seq)
  if has_feature('archive') and seq < number('offered_summaries') then
    redis.call('HSET', session_key('patches'), '!summaries', '')
  end
end

local function retire_summaries_after(seq)
  if number('folded') <= seq then return end
  local kept, newest = summaries_up_to(seq)
  if kept == 0 then redis.call('DEL', K.summaries) else redis.call('LTRIM', K.summaries, 0, kept - 1) end
  note_retired(seq)
  set('folded', newest['end'] or 0)
  set('folded_tokens', newest.folded_tokens or 0)
  set('summary_tokens', newest.tokens or 0)
end
