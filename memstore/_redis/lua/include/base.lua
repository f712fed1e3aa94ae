-- What nearly every script needs.
local STEP_BYTES, STEP_ITEMS = $step_bytes, $step_items -- About the most that one script moves.

local function integer(number) return string.format('%d', number) end

-- Takes key, type, key, type... and gives a refusal for the first key that differs.
local function wrong_type(key, expected, ...)
  if not key then return end
  local found = redis.call('TYPE', key).ok
  if found ~= 'none' and found ~= expected then return {'wrong_type', key, found, expected} end
  return wrong_type(...)
end

-- Whether the caller's user may run a command. Asking leaves no line in the ACL's log, as trying would.
local function may(...)
  local args = {...}
  local asked, allowed = pcall(function() return redis.acl_check_cmd(unpack(args)) end)
  return not asked or allowed
end
