-- Shows up to A.limit of A.agent's mails with ids after A.after, and takes none.
-- Answers {'ok', newest id, {{id, fields, 1 if a reader took it less than A.ms ago}...}, since, shutdowns},
-- or {'absent'}.
--include reader
local early = begin_write(box, 'stream', K.shutdowns, 'stream') or join()
if early and early[1] ~= 'ok' then return early end
if not early then end_quietly({'ok'}) end

local mails = redis.call('XRANGE', box, '(' .. A.after, '+', 'COUNT', A.limit)
for _, entry in ipairs(mails) do
  local held = redis.call('XPENDING', box, GROUP, entry[1], entry[1], 1)[1]
  entry[3] = held and held[3] < A.ms and 1 or 0
end
return {'ok', S.mail_id or '0-0', mails, seconds(since), shutdowns(since)}
