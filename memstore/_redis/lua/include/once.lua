-- Makes a script safe to repeat. CALL.op is WRITER.NONCE, and CALL.last_op is that writer's last nonce here.
-- The ops hash holds "0 TIME NONCE ANSWER" for each writer's last operation. The first release reads
-- the time of others' records from that place.
--include clock
--include state
local OP_SECONDS = 600
local writer, nonce = string.match(CALL.op, '^(.*)%.(.*)$')
local last_at

-- Opens the session. Gives a refusal, or the first answer if this operation has run before.
local function open_once(...)
  local refusal = open_session(...)
  if refusal then return refusal end
  local record = redis.pcall('HGET', K.ops, writer)
  if type(record) == 'table' then return wrong_type(K.ops, 'hash') or record end
  local at, last, first_answer = string.match(record or '', '^0 (%d+) (%S+) (.*)$')
  last_at = at
  if last == nonce then
    remembered = 1
    return confirmed(cjson.decode(first_answer))
  end
  if last and last ~= CALL.last_op then return {'superseded'} end
end

local function remember(answer)
  remembered = 1
  if redis.call('HSET', K.ops, writer, '0 ' .. clock[1] .. ' ' .. nonce .. ' ' .. cjson.encode(answer)) == 1 then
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
