-- What every read of a mailbox does: join the session, and look for shutdowns.
--include write
--include mail

-- Gives a refusal or nothing, and a time or ''. The first reader of a mailbox that already had mail is late
-- for its own team, so it also gets a shutdown sent after that time: after the mail, and within `ms`.
local function join(agent, ms)
  local entry = redis.call('HGET', K.agents, agent)
  if entry == 'joined' then return nil, '' end
  if not entry and wrong_keys(K.agents) then return wrong_keys(K.agents) end
  if not has_room_for(agent) then return {'too_many', 'agents', MAX_AGENTS} end
  redis.call('HSET', K.agents, agent, 'joined')
  set('updated', seconds(now))
  return nil, entry and seconds(math.max(tonumber(entry), now - ms / 1000)) or ''
end

-- The reader has had the shutdowns up to the id `had.after`, in the session that was made at `had.created`.
-- Gives {created, newest id, 1 if there is a shutdown that it has not had, late_since}.
local function news(had, newest, late_since)
  local after = had.created == S.created and had.after or '0-0'
  return {S.created, newest, #redis.call('XRANGE', K.shutdowns, '(' .. after, newest, 'COUNT', 1), late_since}
end
