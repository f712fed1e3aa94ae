-- Calls that need approval. The hash `calls` has "SEQ INDEX STAGE REASON" for each whose outcome is not yet in
-- the log. Its stage is waiting, approved, denied or started. After that, `keys` remembers the decision.
--include state
local function open_call(id)
  return string.match(redis.call('HGET', session_key('calls'), id) or '', '^(%d+) (%d+) (%l+) (.*)$')
end

local function put_call(id, seq, index, stage, reason)
  redis.call('HSET', session_key('calls'), id, integer(seq) .. ' ' .. integer(index) .. ' ' .. stage .. ' ' .. reason)
end

-- `more` is the change in how many are waiting.
local function count_calls(more)
  if more ~= 0 then
    add('pending', more)
    add('pending_changes', 1)
  end
  set_feature('calls', redis.call('EXISTS', session_key('calls')) == 1)
end

local function settle_call(id, turn)
  local seq, _, stage = open_call(id)
  set('carried', turn.id)
  if not seq then return end
  record_key('call:' .. id, {first = tonumber(seq), stage = stage == 'denied' and stage or 'approved'})
  redis.call('HDEL', session_key('calls'), id)
  count_calls(0)
end

-- Forgets the calls of the entries in `runs`, each a start and a stop.
local function drop_calls(runs)
  if not has_feature('calls') then return end
  local flat, more = redis.call('HGETALL', session_key('calls')), 0
  for i = 1, #flat, 2 do
    local seq, stage = string.match(flat[i + 1], '^(%d+) %d+ (%l+)')
    for _, run in ipairs(runs) do
      if run[1] <= tonumber(seq) and tonumber(seq) < run[2] then
        redis.call('HDEL', session_key('calls'), flat[i])
        if stage == 'waiting' then more = more - 1 end
      end
    end
  end
  count_calls(more)
end
