-- Moves A.agent's mails A.ids into the log as A.entries, and acknowledges them.
-- Among mails that follow each other in the log, each row's head has `mails`: the seq of the first, and the
-- last so far for each reader, such as this A.reader. So a context can jump over others' mail.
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
local MOST_READERS = $most_readers
local count, tails = number('count'), {}
local stop, run = string.match(S.mail_run or '', '^(%d+) (.*)$')
run = tonumber(stop) == count and string.gsub(run, ' ' .. A.reader .. ':%d+', '')
if not run or select(2, string.gsub(run, ':', '')) >= MOST_READERS then run = integer(count) end
run = run .. ' ' .. A.reader .. ':'
for i = 2, #ARGV do tails[i] = '"mails":"' .. run .. integer(count + i - 2) .. '",' .. ARGV[i] end
push_entries(A.entries, tails)
set('mail_run', integer(number('count')) .. ' ' .. run .. integer(number('count') - 1))
for _, id in ipairs(A.ids) do remove_mail(box, id) end
return end_write({'ok'})
