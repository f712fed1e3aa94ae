-- Counts A.spent, for a reply that was paid for and is not stored. Answers {'ok'} or {'absent'}.
--include write
local early = begin_write()
if early then return early end
count_spent(A.spent)
return end_write({'ok'})
