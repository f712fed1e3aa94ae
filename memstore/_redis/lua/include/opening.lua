-- The start of the first prompt, after a space, where it is kept for a title. The first release would fail to
-- erase it, so only a session with an owner or an archive has it. With an archive it is first in `objects`,
-- since in the state so long a value would treble that hash's memory.
--include state
local function kept_opening()
  return has_feature('archive') and (redis.call('LINDEX', session_key('objects'), 0) or '') or S.opening or ''
end

local function keep_opening(text)
  if has_feature('archive') then
    redis.pcall('LSET', session_key('objects'), 0, text)
  elseif owner() then
    redis.call('HSET', K.state, 'opening', text)
  end
end

-- For when the entry `seq` is erased or undone. It was taken from one of the first few, unless some are undone.
local function forget_opening(seq)
  if seq >= $opening_within + number('retracted') then return end
  redis.call('HDEL', K.state, 'opening')
  if has_feature('archive') then keep_opening('') end
end
