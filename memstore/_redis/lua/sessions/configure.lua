-- Stores the policy or the changes that a handle's first write brings, and nothing else. Answers {'ok'}.
--include write
return begin_write() or end_quietly({'ok'})
