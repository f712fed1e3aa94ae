-- A page of the entries after A.after, of A.agent's mailbox or else of the session's stream A.stream.
-- It writes nothing. Answers {'ok', {{id, fields, times handed out}...}, 1 if there may be more}.
--include mail
local key = A.agent and mailbox_key(A.agent) or session_key(A.stream)
local refusal = open_session(key)
if refusal then return refusal end
local entries, more = mail_after(key, A.after, 100)
for _, entry in ipairs(entries) do
  local held = A.agent and redis.call('XPENDING', key, GROUP, entry[1], entry[1], 1)[1]
  entry[3] = held and held[4] or 0
end
return {'ok', entries, more and 1 or 0}
