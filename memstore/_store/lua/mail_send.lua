-- Sends the body in ARGV[2] from A.sender to A.to, or without it to every other agent: to all or
-- to none. A.kind, A.limit; optional A.reply_to, and A.key with A.digest. Answers {'ok', id}.
-- A shutdown goes to a stream of its own, where every replica sees it and no full mailbox blocks it.
--include write
--include mail
local early = begin_write(K.keys, 'hash', K.shutdowns, 'stream')
if early then return early end
local field = A.key and 'mail:' .. cjson.encode({A.sender, A.key})
local known = field and redis.call('HGET', K.keys, field)
if known then
  known = cjson.decode(known)
  return known.digest == A.digest and end_quietly({'ok', known.id}) or {'key_reused', A.key}
end
if not has_room_for(A.sender, A.to or A.sender) then return {'too_many', 'agents', MAX_AGENTS} end

local recipients = {}
if A.kind ~= 'shutdown' then
  for _, agent in ipairs(A.to and {A.to} or redis.call('HKEYS', K.agents)) do
    if A.to or agent ~= A.sender then
      local refusal = wrong_type(mailbox_key(agent), 'stream')
      if refusal then return refusal end
      if redis.call('XLEN', mailbox_key(agent)) >= A.limit then return {'mailbox_full', agent, A.limit} end
      recipients[#recipients + 1] = agent
    end
  end
end

-- Ids rise across the whole session, so the copies of a broadcast share one.
local ms, n = split_id(S.mail_id or '0-0')
local id = now * 1000 >= ms + 1 and whole(now * 1000) .. '-0' or whole(ms) .. '-' .. whole(n + 1)
local fields = {
  'sender', A.sender, 'to', A.to or '', 'kind', A.kind, 'reply_to', A.reply_to or '',
  'at', seconds(now), 'body', ARGV[2],
}
redis.call('HSET', K.agents, A.sender, 'joined')
if A.kind == 'shutdown' then
  redis.call('XADD', K.shutdowns, 'MAXLEN', 100, id, unpack(fields))
  if A.to then redis.call('HSETNX', K.agents, A.to, seconds(now - 0.001)) end
end
for _, agent in ipairs(recipients) do
  local key = mailbox_key(agent)
  if redis.call('EXISTS', key) == 0 then redis.call('XGROUP', 'CREATE', key, GROUP, '0', 'MKSTREAM') end
  redis.call('XADD', key, id, unpack(fields))
  if redis.call('HGET', K.agents, agent) ~= 'joined' then redis.call('HSET', K.agents, agent, seconds(now)) end
end
if field then redis.call('HSET', K.keys, field, cjson.encode({id = id, digest = A.digest})) end
set('mail_id', id)
return end_write({'ok', id})
