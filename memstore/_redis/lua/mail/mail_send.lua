-- Sends the body in ARGV[2] from A.sender to A.to, or without it to every other agent: to all or
-- to none. A.kind, A.limit; optional A.reply_to, and A.key with A.digest. Answers {'ok', id}, or
-- {'large', recipients} for a broadcast whose copies must first be staged, and given as A.staged.
-- A shutdown goes to a stream of its own, where every replica sees it and no full mailbox blocks it.
--include write
--include mail
--include bulk
--include wake
local early = begin_write(K.agents, K.shutdowns) or A.key and wrong_keys(K.keys)
if early then return early end
local field = A.key and 'mail:' .. cjson.encode({A.sender, A.key})
local known = field and redis.call('HGET', K.keys, field)
if known then
  known = cjson.decode(known)
  if is_reused(known, A.digest) then return {'key_reused', A.key} end
  return end_quietly({'ok', known.id})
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
local is_large = #recipients * #ARGV[2] > 2 * STEP_BYTES
if is_large and not (A.staged and A.staged.length >= #recipients) then return {'large', #recipients} end
if is_large and not is_staged(A.staged) then return {'staging_lost'} end

-- Ids rise across the whole session, so the copies of a broadcast share one.
local ms, n = split_id(S.mail_id or '0-0')
local id = now * 1000 >= ms + 1 and integer(now * 1000) .. '-0' or integer(ms) .. '-' .. integer(n + 1)
local fields = {
  'sender', A.sender, 'to', A.to or '', 'kind', A.kind, 'reply_to', A.reply_to or '', 'at', now_text, 'body',
}
redis.call('HSET', K.agents, A.sender, 'joined')
if A.kind == 'shutdown' then
  fields[#fields + 1] = ARGV[2]
  redis.call('XADD', K.shutdowns, 'MAXLEN', 100, id, unpack(fields))
  if now * 1000 < ms then -- The clock has stepped back, and mail that waits for a first reader must not look newer.
    for _, agent in ipairs(redis.call('HKEYS', K.agents)) do
      if (tonumber(redis.call('HGET', K.agents, agent)) or 0) >= now then
        redis.call('HSET', K.agents, agent, seconds(now - 0.001))
      end
    end
  end
  if A.to then redis.call('HSETNX', K.agents, A.to, seconds(now - 0.001)) end
elseif is_large then
  begin_bulk(session_key(A.staged.list), {kind = 'broadcast', id = id, fields = fields, to = recipients})
end
for _, agent in ipairs(recipients) do
  if not is_large then post(agent, id, fields, ARGV[2]) end
  if redis.call('HGET', K.agents, agent) ~= 'joined' then redis.call('HSET', K.agents, agent, now_text) end
end
if #recipients > 0 then set('has_agents', 1) end
if field then record_key(field, {id = id, digest = A.digest}) end
set('mail_id', id)
announce(A.to and 'mail:' .. A.to or 'mail')
return end_write({'ok', id})
