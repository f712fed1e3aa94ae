-- For a session in format 2 whose features are all ones that the quick ways serve, gives its owner or false.
local function usual_owner(format)
  if format ~= '2' then return end
  local v = redis.call('HMGET', K.state, 'features', 'owner')
  for feature in string.gmatch(v[1] or '?', '%S+') do
    if feature ~= 'owner' and feature ~= 'about' then return end
  end
  return v[2]
end
