-- For a session in format 2 whose features are all ones that the quick ways serve, gives its owner or false,
-- and how many rows only the archive has.
local function usual_owner(format)
  if format ~= '2' then return end
  local v = redis.call('HMGET', K.state, 'features', 'owner', 'away', 'asleep')
  for feature in string.gmatch(v[1] or '?', '%S+') do
    local is_usual = feature == 'owner' or feature == 'about' or feature == 'archive' and not v[4]
    if not (is_usual or feature == 'sealed' and CALL.data_key) then return end
  end
  return v[2], tonumber(v[3])
end
