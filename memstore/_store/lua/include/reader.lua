-- What every read of A.agent's mailbox does: join the session, and look for shutdowns.
--include write
--include mail
local box = mailbox_key(A.agent)
local since = A.since

-- Gives a refusal, or nothing. The first reader of a mailbox that already had mail is late for its
-- own team, so it also gets a recent shutdown that was sent after that mail.
local function join()
  local entry = redis.call('HGET', K.agents, A.agent)
  if entry == 'joined' then return end
  if not has_room_for(A.agent) then return {'too_many', 'agents', MAX_AGENTS} end
  if entry then since = math.min(since, math.max(tonumber(entry), now - A.ms / 1000)) end
  redis.call('HSET', K.agents, A.agent, 'joined')
  set('updated', seconds(now))
end

local function shutdowns(from)
  return redis.call('XRANGE', K.shutdowns, whole(tonumber(from) * 1000 - 1), '+')
end
