-- Takes A.entries, each an id and a score, off the owner's list, unless they have been listed anew since.
-- With A.for_good, no late news of them can come, so the record of their usage goes too. Answers {'ok'}.
--include ledger
for _, entry in ipairs(A.entries) do
  if tonumber(redis.call('ZSCORE', K.sessions, entry[1])) == tonumber(entry[2]) then
    redis.call('ZREM', K.sessions, entry[1])
    if A.for_good then redis.call('HDEL', K.counted, entry[1]) end
    note_gone(string.sub(K.sessions, 1, -#'sessions' - 1), entry[1])
  end
end
return {'ok'}
