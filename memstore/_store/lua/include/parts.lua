-- Every key of a session that lasts, mailboxes included. Leases expire by themselves.
--include state
local function lasting_keys()
  local keys = {}
  for name in string.gmatch('state messages summaries retractions keys pins reminder agents shutdowns dead', '%S+') do
    keys[#keys + 1] = session_key(name)
  end
  for _, agent in ipairs(redis.call('HKEYS', K.agents)) do keys[#keys + 1] = session_key('mail:' .. agent) end
  return keys
end

-- Gives all the keys one expiry time, so that the session goes whole.
local function apply_expiry()
  if not S.expires_ms then return end
  for _, key in ipairs(lasting_keys()) do
    if S.expires_ms == '' then redis.call('PERSIST', key) else redis.call('PEXPIREAT', key, S.expires_ms) end
  end
  if S.expires_ms == '' then
    redis.call('HDEL', K.state, 'expires_ms')
  else
    redis.call('PEXPIREAT', session_key('ops'), S.expires_ms, 'LT')
  end
end
