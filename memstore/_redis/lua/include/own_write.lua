-- A write to an owner's own keys. They have a state with a format and a version, as a session's have.
--include once
local function end_own_write(answer)
  set('format', S.format or 1)
  save()
  return remember(answer)
end
