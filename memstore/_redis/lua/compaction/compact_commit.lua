-- Adds the summary in ARGV[2] (a JSON object without its opening brace) for A.start up to A.stop.
-- The fence: A.holder has the lock, and A.epoch, the summary before and the number of live entries
-- in the range (A.live) are those that it read. A.counters and A.spent are added to the state.
-- With A.staged, that list of summaries, which ends at A.stop, takes the place of all the stored ones.
-- Answers {'ok', at}, {'lock_lost'} or {'changed'}.
--include once
--include expiry
--include retractions
--include bulk
--include owner
--include erasures
--include retire
local early = open_once(K.summaries, K.retractions, K.agents)
if early then return early end
if S.epoch ~= A.epoch then return {'changed'} end
if redis.call('GET', K.lock) ~= A.holder then return {'lock_lost'} end
if A.stop > number('count') or not A.staged and number('folded') ~= A.start then return {'changed'} end
if A.staged and not is_staged(A.staged) then return {'staging_lost'} end

local retracted = 0
for _, stored in ipairs(runs_in(A.start, A.stop)) do
  local run = cjson.decode(stored)
  retracted = retracted + math.min(run['end'], A.stop) - math.max(run.start, A.start)
end
if A.stop - A.start - retracted ~= A.live then return {'changed'} end

if A.staged then
  redis.call('RENAME', session_key(A.staged.list), K.summaries)
  redis.call('PERSIST', K.summaries)
  set('folded_tokens', A.folded_tokens)
  note_retired(0)
  new_epoch()
else
  add('folded_tokens', A.folded_tokens)
  local head = '{"start":%d,"end":%d,"at":%.3f,"folded_tokens":%d,'
  redis.call('RPUSH', K.summaries, string.format(head, A.start, A.stop, now, number('folded_tokens')) .. ARGV[2])
end
set('folded', A.stop)
set('summary_tokens', A.tokens)
set('revision', CALL.op)
add('compacted', 1)
set('unended', 1)
for field, amount in pairs(A.counters) do add(field, amount) end
save()
count_spent(A.spent)
if has_spent then tell_owner(owner(), {}) end
local answer = remember({'ok', string.format('%.3f', now)})
apply_expiry()
return answer
