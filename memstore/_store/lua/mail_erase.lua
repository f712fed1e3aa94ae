-- Erases the mail A.mail from A.agent's mailbox, or without an agent from the dead letters.
-- XDEL only marks an entry, and its bytes stay in the key for as long as a neighbour does. So the
-- stream is written anew, with the same ids and holds. A repeat does no harm. Answers {'ok'}.
--include mail
local key = A.agent and mailbox_key(A.agent) or K.dead
local refusal = open_session(key, 'stream')
if refusal then return refusal end
local entries = redis.call('XRANGE', key, '-', '+')
if #entries == 0 then return {'ok'} end
local holds = A.agent and redis.call('XPENDING', key, GROUP, '-', '+', #entries) or {}

redis.call('DEL', key)
if A.agent then
  -- Whatever was handed out and is still here is held, so the last hold is as far as readers have come.
  redis.call('XGROUP', 'CREATE', key, GROUP, #holds > 0 and holds[#holds][1] or '0', 'MKSTREAM')
end
for _, entry in ipairs(entries) do
  local id = A.agent and entry[1] or entry[2][2] -- A dead letter's first field is the id that it had.
  if id ~= A.mail then redis.call('XADD', key, entry[1], unpack(entry[2])) end
end
for _, held in ipairs(holds) do
  if held[1] ~= A.mail then
    redis.call('XCLAIM', key, GROUP, held[2], 0, held[1],
      'IDLE', whole(held[3]), 'RETRYCOUNT', held[4], 'FORCE', 'JUSTID')
  end
end
if S.expires_ms then redis.call('PEXPIREAT', key, S.expires_ms) end
return {'ok'}
