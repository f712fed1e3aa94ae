-- Mends what the first release left when a summariser reported a count that was not a whole number.
--include clock
--include expiry
local function mend_counts()
  for _, field in ipairs({'summary_input_tokens', 'summary_output_tokens'}) do
    if S[field] and not string.match(S[field], '^%-?%d+$') then set(field, 0) end
  end
  -- A NaN broke its commit off after the summary was pushed. The state does not count that one, so
  -- undoing and redacting have passed it over, and it cannot be trusted.
  local newest = redis.call('LINDEX', K.summaries, -1) or ''
  if tonumber(string.match(newest, '^{"start":(%d+),') or -1) == number('folded') then
    local kept = redis.call('LRANGE', K.summaries, 0, -2) -- A worker's ACL has no command to pop with.
    redis.call('DEL', K.summaries)
    for _, summary in ipairs(kept) do redis.call('RPUSH', K.summaries, summary) end
    set('revision', now_text)
    apply_expiry()
  end
  save()
end
