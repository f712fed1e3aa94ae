-- Hands A.agent up to A.limit mails with ids after A.after: first those held unacknowledged for A.ms,
-- then new ones. One that has been handed out A.tries times goes to the dead letters instead.
-- A.goes_on says that the caller already has some, from a read that stopped for their size.
-- Answers {'ok', news, more, {{id, fields, tries}...}}, or {'absent'}. `more` is 1 if there may be more,
-- and 2 if it was only their size that stopped it.
--include reader
local box, late_since = mailbox_key(A.agent), ''

local function with_bodies(answer)
  local mails = {}
  for i = 5, #answer, 2 do
    local entry = redis.call('XRANGE', box, answer[i], answer[i])[1]
    if entry then mails[#mails + 1] = {entry[1], entry[2], answer[i + 1]} end
  end
  return {'ok', news(A.shutdowns, answer[2], answer[4]), answer[3], mails}
end

local early = begin_write(box, K.shutdowns, K.dead)
if not early then early, late_since = join(A.agent, A.ms) end
if early then return early[1] == 'ok' and with_bodies(early) or early end

-- Ids alone are remembered, never a body.
local answer, room, bytes = {'ok', S.mail_id or '0-0', 0, late_since}, A.limit, 0
local function hand_out(id, tries)
  answer[#answer + 1] = id
  answer[#answer + 1] = tries
end

if redis.call('EXISTS', box) == 1 then
  for _, held in ipairs(redis.call('XPENDING', box, GROUP, 'IDLE', A.ms, '(' .. A.after, '+', A.limit)) do
    local id, tries = held[1], held[4]
    local entry = redis.call('XRANGE', box, id, id)[1]
    -- A last try goes out alone, so that mail which kills its reader takes no other along.
    local is_last_try = entry and tries + 1 == A.tries
    room, bytes = is_last_try and 0 or room - 1, bytes + (entry and size_of(entry) or 0)
    if is_last_try and (#answer > 4 or A.goes_on) then break end
    if entry and tries < A.tries then
      redis.call('XCLAIM', box, GROUP, CONSUMER, 0, id, 'RETRYCOUNT', tries + 1, 'JUSTID')
      hand_out(id, tries + 1)
    else
      if entry then redis.call('XADD', K.dead, '*', 'id', id, 'mailbox', A.agent, 'tries', tries, unpack(entry[2])) end
      remove_mail(box, id)
    end
    if room == 0 or bytes >= STEP_BYTES then break end
  end
  while room > 0 and bytes < STEP_BYTES do
    local count = math.min(room, MAILS_AT_ONCE)
    local read = redis.call('XREADGROUP', 'GROUP', GROUP, CONSUMER, 'COUNT', count, 'STREAMS', box, '>') or {}
    local entries = read[2] or read[1] and read[1][2] or {} -- Redis answers {{key, entries}}, and fakeredis {key, entries}.
    for _, entry in ipairs(entries) do
      room, bytes = room - 1, bytes + size_of(entry)
      if is_after(entry[1], A.after) then
        hand_out(entry[1], 1)
      else -- Not for this reader: make it look long abandoned, so that any other gets it at once.
        redis.call('XCLAIM', box, GROUP, CONSUMER, 0, entry[1], 'TIME', 1, 'RETRYCOUNT', 0, 'JUSTID')
      end
    end
    if #entries < count then break end
  end
end
answer[3] = room == 0 and 1 or bytes >= STEP_BYTES and 2 or 0
return with_bodies(room < A.limit and end_write(answer) or end_quietly(answer))
