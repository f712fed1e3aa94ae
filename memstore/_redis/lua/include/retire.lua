-- Removes the summaries that end after `seq`, finding the first by bisection.
--include state
--include summary_head
local function retire_summaries_after(seq)
  if number('folded') <= seq then return end
  local kept, beyond, newest = 0, redis.call('LLEN', K.summaries), {}
  while kept < beyond do
    local middle = math.floor((kept + beyond) / 2)
    local summary = summary_head(redis.call('LINDEX', K.summaries, middle))
    if summary['end'] <= seq then kept, newest = middle + 1, summary else beyond = middle end
  end
  if kept == 0 then redis.call('DEL', K.summaries) else redis.call('LTRIM', K.summaries, 0, kept - 1) end
  set('folded', newest['end'] or 0)
  set('folded_tokens', newest.folded_tokens or 0)
  set('summary_tokens', newest.tokens or 0)
end
