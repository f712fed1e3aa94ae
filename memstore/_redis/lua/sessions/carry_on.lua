-- Does one step of the session's unfinished large write: see `include/bulk.lua`. A repeat does no harm.
-- Answers {'ok'} once there is none, {'more'}, or {'not_allowed'} to a user who may not write messages.
--include expiry
--include log
--include mail
local refusal = read_state()
if not refusal or refusal[1] ~= 'unfinished' then return refusal or {'ok'} end
local key, work = session_key('bulk'), cjson.decode(S.bulk)
if not may('LTRIM', key, 0, 0) then return {'not_allowed'} end
redis.call('DEL', session_key('whole')) -- Needs no memory, so a full Redis lets the rest through.

-- Each step says whether it was the last. A staged row is "TOKENS 1|0 TAIL", with 1 for a prompt.
local function append_some()
  local rows, bytes = {}, 0
  while #rows < STEP_ITEMS and bytes < STEP_BYTES do
    local item = redis.call('LINDEX', key, #rows)
    if not item then break end
    local tokens, is_prompt, tail_at = string.match(item, '^(%d+) (%d) ()')
    rows[#rows + 1] = next_row(work.place, tonumber(tokens), is_prompt == '1', string.sub(item, tail_at))
    bytes = bytes + #item
  end
  redis.call('LTRIM', key, #rows, -1)
  push_rows(rows)
  return redis.call('EXISTS', key) == 0
end

-- The staged copies of the body hold the memory that the mailboxes' copies take over.
local function broadcast_some()
  local body = redis.call('LINDEX', key, 0)
  if not body then return true end
  local count = math.min(#work.to, math.ceil(STEP_BYTES / #body))
  redis.call('LTRIM', key, count, -1)
  for _ = 1, count do post(table.remove(work.to), work.id, work.fields, body) end
  return #work.to == 0
end

local steps = {append = append_some, broadcast = broadcast_some, erase = function() return copy_mail(key, work) end}
local is_done = steps[work.kind]()
if is_done then
  redis.call('UNLINK', key)
  redis.call('HDEL', K.state, 'bulk')
  set_feature('bulk', false)
else
  set('bulk', cjson.encode(work))
end
save()
apply_expiry()
return {is_done and 'ok' or 'more'}
