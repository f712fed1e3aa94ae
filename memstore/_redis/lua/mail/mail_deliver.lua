-- Moves A.agent's mails A.ids into the log as A.entries, and acknowledges them.
-- Answers {'ok'}, or {'changed'} if another reader was first with any of them.
--include write
--include log
--include mail
local box = mailbox_key(A.agent)
local early = begin_write(box)
if early then return early end
for _, id in ipairs(A.ids) do
  if not redis.call('XRANGE', box, id, id)[1] then return {'changed'} end
end
push_entries(A.entries, ARGV)
for _, id in ipairs(A.ids) do remove_mail(box, id) end
return end_write({'ok'})
