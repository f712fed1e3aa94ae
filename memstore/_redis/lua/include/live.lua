-- The list `live` holds "ID LEASE", and then the pieces of the reply that is being written under that lease.
--include state
local function end_live()
  if not has_feature('live') then return end
  redis.call('DEL', session_key('live'))
  set_feature('live', false)
end
