-- The ops hash holds "0 TIME NONCE ANSWER" for each writer's last operation. The first release reads the
-- time of others' records from that place. CALL.op is WRITER.NONCE, and CALL.last_op is that writer's last nonce.
--include clock
local OP_SECONDS = 600
local writer, nonce = string.match(CALL.op, '^(.*)%.(.*)$')
local last_at

-- Gives the nonce and the answer of this writer's last operation, or an error.
local function last_operation()
  local record = redis.pcall('HGET', K.ops, writer)
  if type(record) == 'table' then return record end
  local last, answer
  last_at, last, answer = string.match(record or '', '^0 (%d+) (%S+) (.*)$')
  return last, answer
end

local function record_operation(answer, session_expires)
  remembered = 1
  if redis.call('HSET', K.ops, writer, '0 ' .. clock[1] .. ' ' .. nonce .. ' ' .. cjson.encode(answer)) == 1 then
    -- Each new writer clears away a few that have gone, which bounds a busy session's hash.
    local others = redis.call('HRANDFIELD', K.ops, 4, 'WITHVALUES')
    for i = 1, #others, 2 do
      local at = tonumber(string.match(others[i + 1], '^%d+ (%d+)'))
      if (at or 0) < now - OP_SECONDS then redis.call('HDEL', K.ops, others[i]) end
    end
  end
  -- An expiry that was set in this same minute is long enough.
  if not last_at or last_at - last_at % 60 + 60 <= now or session_expires then
    redis.call('EXPIRE', K.ops, OP_SECONDS + 60)
  end
  return answer
end
