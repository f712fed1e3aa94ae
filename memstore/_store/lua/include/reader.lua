-- What every read of A.agent's mailbox does: join the session, and look for shutdowns.
-- The reader has had those up to the id A.shutdowns_after, in the session that was made at A.created.
--include write
--include mail
local box = mailbox_key(A.agent)
local late_since = ''

-- Gives a refusal, or nothing. The first reader of a mailbox that already had mail is late for its
-- own team, so it also gets a recent shutdown that was sent after that mail.
local function join()
  local entry = redis.call('HGET', K.agents, A.agent)
  if entry == 'joined' then return end
  if not entry and wrong_keys(K.agents, 'hash') then return wrong_keys(K.agents, 'hash') end
  if not has_room_for(A.agent) then return {'too_many', 'agents', MAX_AGENTS} end
  if entry then late_since = seconds(math.max(tonumber(entry), now - A.ms / 1000)) end
  redis.call('HSET', K.agents, A.agent, 'joined')
  set('updated', seconds(now))
end

-- Gives {created, newest id, 1 if there is a shutdown that the reader has not had, late_since or ''}.
local function news(newest, since)
  local after = A.created == S.created and A.shutdowns_after or '0-0'
  return {S.created, newest, #redis.call('XRANGE', K.shutdowns, '(' .. after, newest, 'COUNT', 1), since}
end
