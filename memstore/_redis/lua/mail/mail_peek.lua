-- Shows a page of A.agent's mails with ids after A.after, and takes none.
-- A.mine are those that the caller has received. They pass to the consumer ANY_DELIVERER and get their
-- try back: if they must wait for earlier mail, whoever delivers that can deliver them too.
-- Answers {'ok', news, 1 if there may be more, {{id, fields, 1 if a reader took it less than A.ms ago}...}},
-- or {'absent'}.
--include reader
local ANY_DELIVERER = 'deliverer'
local box, late_since = mailbox_key(A.agent), ''
local early = begin_write(box, K.shutdowns)
if not early then early, late_since = join(A.agent, A.ms) end
if early and early[1] ~= 'ok' then return early end
late_since = (early or end_quietly({'ok', late_since}))[2]

local function hold_on(id)
  local held = redis.call('XPENDING', box, GROUP, id, id, 1)[1]
  if held and held[2] == CONSUMER and held[3] < A.ms then return held end
end

for _, id in ipairs(redis.call('EXISTS', box) == 1 and A.mine or {}) do
  local held = hold_on(id)
  if held then
    redis.call('XCLAIM', box, GROUP, ANY_DELIVERER, 0, id,
      'IDLE', held[3], 'RETRYCOUNT', math.max(held[4] - 1, 0), 'JUSTID')
  end
end
local mails, more = mail_after(box, A.after, 100)
for _, entry in ipairs(mails) do entry[3] = hold_on(entry[1]) and 1 or 0 end
return {'ok', news(A.shutdowns, S.mail_id or '0-0', late_since), more and 1 or 0, mails}
