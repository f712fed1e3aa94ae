-- Appends A.entries, all or none. Optional: A.key with A.digest, A.after, A.turn.
-- Its replies bring A.scale, A.usage and A.spent, and its system messages A.tool_changes: see `usage.py` and
-- `tool_changes.py`.
-- In a turn, A.calls has the id and index of each call of the reply that must wait for approval, and
-- A.settles the id of the call whose outcome this is.
-- A large batch comes as A.staged: its `list`, `length`, `tokens`, and the index of its last `prompt`.
-- Answers {'ok', last seq}. A repeat, by operation or by key, gets the first answer.
--include quick_write
local is_usual = #ARGV == 2 and not (A.key or A.after or A.scale or A.tool_changes or A.calls or A.settles)
local quickly = is_usual and quick_write(A.entries[1], ARGV[2], A.usage, A.spent, A.turn)
if quickly then return quickly end

--include write
--include fence
--include bulk
--include calls
--include live
local early = begin_write() or turn_lost(A.turn)
  or (A.key or A.settles or A.turn and A.turn.key) and wrong_keys(K.keys, K.retractions)
  or (A.calls or A.settles) and wrong_keys(session_key('calls'))
if early then return early end

local known = A.key and known_key('append:' .. A.key)
if known and is_reused(known, A.digest) then return {'key_reused', A.key} end
if known then return end_quietly({'ok', known.last}) end
local last = A.after and (tonumber(S.last) or -1)
if last ~= A.after then return {'moved_on', last, A.after} end
if A.calls and number('pending') + #A.calls > $most_pending then
  return {'too_many', 'calls that wait for approval', $most_pending}
end

local first, staged = number('count'), A.staged
if staged then
  if not is_staged(staged) then return {'staging_lost'} end
  begin_bulk(session_key(staged.list), {kind = 'append', place = end_of_log()})
  local prompt = staged.prompt >= 0 and first + staged.prompt or S.prompt
  set_end_of_log({seq = first + staged.length, total = number('tokens') + staged.tokens, prompt = prompt})
else
  push_entries(A.entries, ARGV)
end
if A.key then record_key('append:' .. A.key, {first = first, last = number('last'), digest = A.digest}) end
extend_turn(A.turn)
if A.turn then end_live() end
if A.settles then settle_call(A.settles, A.turn) end
if A.calls then
  for _, call in ipairs(A.calls) do put_call(call[1], first, call[2], 'waiting', '') end
  count_calls(#A.calls)
end
if A.scale and A.scale ~= tonumber(S.scale) then
  set('scale', string.format('%.1f', A.scale))
  set('revision', CALL.op)
end
if A.usage then count_usage(A.usage) end
count_spent(A.spent)
if A.tool_changes then
  local known = cjson.decode(S.tool_changes or '{}')
  for _, change in ipairs(A.tool_changes) do
    local seqs = known[change[1]] or {}
    seqs[#seqs + 1] = first + change[2]
    if #seqs > $tool_changes_kept then table.remove(seqs, 1) end
    known[change[1]] = seqs
  end
  set('tool_changes', cjson.encode(known))
  set('revision', CALL.op)
end
return end_write({'ok', number('last')})
