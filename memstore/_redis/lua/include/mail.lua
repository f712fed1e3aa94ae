-- Mailboxes. Each is a stream with one consumer group. Acknowledged mail is deleted, so a stream's
-- length is what it still owes. K.agents maps each name to 'joined', or, if no reader has come yet,
-- to the time of the last mail sent to it.
--include state
local GROUP, CONSUMER, MAX_AGENTS = 'memstore', 'reader', 1000
local MAILS_AT_ONCE = 4 -- A body may be 1 MiB, and its size is known only once it has been read.

local function mailbox_key(agent) return session_key('mail:' .. agent) end

local function has_room_for(...)
  local new = 0
  for _, agent in ipairs({...}) do new = new + 1 - redis.call('HEXISTS', K.agents, agent) end
  return new == 0 or redis.call('HLEN', K.agents) + new <= MAX_AGENTS
end

local function expire_with_the_session(key)
  if S.expires_ms and S.expires_ms ~= '' then redis.call('PEXPIREAT', key, S.expires_ms) end
end

-- `fields` ends with the name 'body', whose value follows.
local function post(agent, id, fields, body)
  local key = mailbox_key(agent)
  if redis.call('EXISTS', key) == 0 then
    redis.call('XGROUP', 'CREATE', key, GROUP, '0', 'MKSTREAM')
    expire_with_the_session(key)
  end
  fields[#fields + 1] = body
  redis.call('XADD', key, id, unpack(fields))
  fields[#fields] = nil
end

local function remove_mail(key, id)
  if redis.call('EXISTS', key) == 0 then return 0 end
  redis.call('XACK', key, GROUP, id)
  return redis.call('XDEL', key, id)
end

local function size_of(entry) return #entry[2][#entry[2]] end

-- Gives up to `limit` entries after the id `after`, fewer if they are large, and whether there may be more.
local function mail_after(key, after, limit)
  local entries, bytes = {}, 0
  while #entries < limit and bytes < STEP_BYTES do
    local count = math.min(MAILS_AT_ONCE, limit - #entries)
    local found = redis.call('XRANGE', key, '(' .. after, '+', 'COUNT', count)
    for _, entry in ipairs(found) do
      entries[#entries + 1], bytes, after = entry, bytes + size_of(entry), entry[1]
    end
    if #found < count then return entries, false end
  end
  return entries, true
end

local function split_id(id)
  local ms, number_in_ms = string.match(id, '^(%d+)-(%d+)$')
  return tonumber(ms), tonumber(number_in_ms)
end

local function is_after(id, other)
  local ms, n = split_id(id)
  local other_ms, other_n = split_id(other)
  return ms > other_ms or (ms == other_ms and n > other_n)
end

-- Moves some entries from the stream `from` to the mailbox of `work.agent`, or else to `work.stream`,
-- with the same ids and holds, but for the mail `work.mail`. Says whether they were the last.
-- The staged list `work.bodies` may have "ID BODY" for some, in their order.
local function copy_mail(from, work)
  local to = work.agent and mailbox_key(work.agent) or session_key(work.stream or 'dead')
  local entries, more = mail_after(from, '0-0', STEP_ITEMS)
  for _, entry in ipairs(entries) do
    local id = entry[1]
    local held = work.agent and redis.call('XPENDING', from, GROUP, id, id, 1)[1]
    redis.call('XDEL', from, id)
    while work.bodies do
      local other, body = string.match(redis.call('LINDEX', session_key(work.bodies), 0) or '', '^(%S+) (.*)$')
      if not other or is_after(other, id) then break end
      redis.call('LTRIM', session_key(work.bodies), 1, -1)
      if other == id then entry[2][#entry[2]] = body end
    end
    if (work.agent and id or entry[2][2]) ~= work.mail then -- A dead letter's first field is the id that it had.
      redis.call('XADD', to, id, unpack(entry[2]))
      if held then
        redis.call('XCLAIM', to, GROUP, held[2], 0, id, 'IDLE', integer(held[3]), 'RETRYCOUNT', held[4], 'FORCE', 'JUSTID')
      end
    end
  end
  expire_with_the_session(to)
  return not more
end
