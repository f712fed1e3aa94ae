-- Makes a script safe to repeat. A.op is WRITER.NUMBER, and each writer's numbers only rise.
-- The ops hash holds "NUMBER TIME ANSWER" for each writer's last operation.
--include clock
--include state
local OP_SECONDS = 600
local writer, op_number = string.match(A.op, '^(.*)%.(%d+)$')
local last_at

-- Opens the session. Gives a refusal, or the first answer if this operation has run before.
local function open_once(...)
  local refusal = open_session(...)
  if refusal then return refusal end
  local record = redis.pcall('HGET', K.ops, writer)
  if type(record) == 'table' then return wrong_type(K.ops, 'hash') or record end
  local last, at, answer = string.match(record or '', '^(%d+) (%d+) (.*)$')
  last_at = at
  if last == op_number then return confirmed(cjson.decode(answer)) end
  if last and tonumber(last) > tonumber(op_number) then return {'superseded'} end
end

local function remember(answer)
  local record = op_number .. ' ' .. clock[1] .. ' ' .. cjson.encode(answer)
  if redis.call('HSET', K.ops, writer, record) == 1 then
    -- Each new writer clears away a few that have gone, which bounds a busy session's hash.
    for _, other in ipairs(redis.call('HRANDFIELD', K.ops, 4)) do
      local at = tonumber(string.match(redis.call('HGET', K.ops, other), '^%d+ (%d+)'))
      if (at or 0) < now - OP_SECONDS then redis.call('HDEL', K.ops, other) end
    end
  end
  -- An expiry that was set in this same minute is long enough.
  if not last_at or last_at - last_at % 60 + 60 <= now or S.expires_ms then
    redis.call('EXPIRE', K.ops, OP_SECONDS + 60)
  end
  return answer
end
