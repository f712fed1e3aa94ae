-- Every key of a session that lasts, and their one expiry time. Leases expire by themselves.
--include clock
--include state
local expiry_has_moved, expires_sooner = false, false

local function lasting_keys(with_mailboxes)
  local keys = {}
  for i, name in ipairs($lasting) do keys[i] = session_key(name) end
  for _, agent in ipairs(with_mailboxes and redis.call('HKEYS', K.agents) or {}) do
    keys[#keys + 1] = session_key('mail:' .. agent)
  end
  return keys
end

-- Puts the expiry off to `ttl` from now. To move it touches every mailbox, so with more than a few it is
-- put off by a hundredth more, and left alone until that is used up.
local function move_expiry(ttl)
  local least, set_to = (now + ttl) * 1000, tonumber(S.expires_ms) or 0
  local slack = redis.call('HLEN', K.agents) > 8 and ttl * 10 or 0
  if set_to < least or set_to > least + slack then
    set('expires_ms', integer(least + slack))
    expiry_has_moved, expires_sooner = true, set_to == 0 or set_to > least
  end
end

local function end_expiry()
  set('expires_ms', '')
  expiry_has_moved, ended_expiry = true, CALL.own_policy and 1 or 0
end

-- Gives all the keys one expiry time, so that the session goes whole. A new mailbox gets it as it is made.
local function apply_expiry()
  if not S.expires_ms then return end
  for _, key in ipairs(lasting_keys(expiry_has_moved)) do
    if S.expires_ms == '' then redis.call('PERSIST', key) else redis.call('PEXPIREAT', key, S.expires_ms) end
  end
  if S.expires_ms == '' then
    redis.call('HDEL', K.state, 'expires_ms')
  else
    redis.call('PEXPIREAT', session_key('ops'), S.expires_ms, 'LT')
    redis.call('PEXPIREAT', session_key('recalled'), S.expires_ms, 'LT')
    if has_feature('live') then redis.call('PEXPIREAT', session_key('live'), S.expires_ms, 'LT') end
  end
end
