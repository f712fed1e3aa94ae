-- Takes the turn as A.lease for A.ms and appends the prompt in A.entries, if there is one.
-- With A.key and A.digest, a known key reopens its turn. With A.patience (seconds), a caller who
-- must wait joins the queue as A.token.
-- Answers {'ok', turn id, generation, first seq, last seq, 1 if reopened, 1 if calls are open in `calls`},
-- or {'busy', holder, ms left}.
--include quick_write
local is_free = A.entries and not A.key and redis.call('EXISTS', K.turn, K.waiters, K.waiting) == 0
local quickly = is_free and quick_write(A.entries[1], ARGV[2], nil, nil, nil, {A.lease, A.ms, A.token})
if quickly then return quickly end

--include write
--include log
--include waiters
--include live
--include calls
local early = begin_write(K.turn, K.waiters, K.waiting)
  or A.key and wrong_keys(K.keys, K.retractions)
if early then return early end
local record = A.key and known_key('turn:' .. A.key)
if record and is_reused(record, A.digest) then return {'key_reused', A.key} end

-- The first write must be one that a full Redis refuses, or it would let the prompt through.
redis.call('HSET', K.waiting, A.token, seconds(now + (A.patience or 1)))
local holder, first = redis.call('GET', K.turn), first_waiter()
if holder or (first and first ~= A.token) then
  if A.patience then
    redis.call('ZADD', K.waiters, 'NX', seconds(now), A.token)
    for _, key in ipairs({K.waiters, K.waiting}) do
      if redis.call('PTTL', key) < A.patience * 1000 then redis.call('EXPIRE', key, A.patience) end
    end
  else
    leave_queue(A.token)
  end
  return {'busy', holder or '', redis.call('PTTL', K.turn)}
end

leave_queue(A.token)
redis.call('SET', K.turn, A.lease, 'PX', A.ms)
local reopened = record and 1 or 0
if not record then
  record = {first = number('count'), digest = A.digest, turn = A.token}
  if A.entries then push_entries(A.entries, ARGV) end
  record.last = number('count') - 1
  if A.key then record_key('turn:' .. A.key, record) end
end
end_live() -- Of a holder that died.
add('turn_generation', 1)
set('turn_id', record.turn)
set('turn_at', A.token .. ' ' .. clock[1])
set('turn_first', record.first)
set('turn_last', record.last)
if has_feature('calls') then count_calls(0) end -- An operator may have removed the last.
local has_calls = has_feature('calls') and 1 or 0
return end_write({'ok', record.turn, number('turn_generation'), record.first, record.last, reopened, has_calls})
