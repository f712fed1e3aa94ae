-- Acknowledges and deletes A.agent's mails A.ids. A repeat does no harm. Answers {'ok'}.
--include mail
local refusal = open_session(mailbox_key(A.agent))
if refusal then return refusal end
for _, id in ipairs(A.ids) do remove_mail(mailbox_key(A.agent), id) end
return confirmed({'ok'})
