-- See `quick.lua`.
--include quick
--include ops
--include heads
--include owner
--include wake
--include weight

-- Appends one entry, with its row's tail. `turn` is a fence. With `lease`, {holder, ms, token}, it takes a free turn.
local function quick_write(entry, tail, usage, spent, turn, lease)
  local v = not CALL.confirm and #tail < LARGE_ROW - 256 and quiet_state(entry[1], CALL.overhead)
  if not v or CALL.terms and v[15] ~= (v[14] or '') .. ' ' .. CALL.terms then return end
  if passes_a_step(weight(v[3], v[2]), weight(v[3] + entry[1], v[2] + 1), v.owner) then return end
  local last = last_operation()
  if last and last ~= CALL.last_op or redis.pcall('LLEN', K.messages) ~= v[2] - (v.away or 0) then return end
  local generation = tonumber(v[13]) or 0
  if turn and (turn.key or turn.generation ~= generation or redis.pcall('GET', K.turn) ~= turn.lease) then return end
  if SHARDED then
    shared_changes[1] = {'ZADD', K.sessions, 'GT', now_text, CALL.id}
  elseif type(redis.pcall('ZADD', K.sessions, 'GT', now_text, CALL.id)) == 'table' then
    return -- A full Redis refuses this first write.
  end

  local seq = v[2]
  local place = {seq = seq, total = v[3], prompt = v[12], at = string.sub(now_text, 1, -4), op = CALL.op}
  redis.call('RPUSH', K.messages, next_row(place, entry[1], entry[2], tail))
  version, has_saved = math.max(clock[1] * 1e6 + clock[2], v[11] + 1), true
  local answer = {'ok', seq}
  local fields = {'version', string.format('%d', version), 'count', place.seq, 'last', v[2], 'tokens', place.total,
    'appended', now_text, 'updated', now_text, 'overhead', CALL.overhead or v[7]}
  if entry[2] then fields[15], fields[16] = 'prompt', v[2] end
  local n = #fields
  if turn or lease then fields[n + 1], fields[n + 2] = 'turn_last', v[2] end
  if lease then
    redis.call('SET', K.turn, lease[1], 'PX', lease[2])
    fields[n + 3], fields[n + 4], fields[n + 5], fields[n + 6] = 'turn_generation', generation + 1, 'turn_id', lease[3]
    fields[n + 7], fields[n + 8], answer = 'turn_first', v[2], {'ok', lease[3], generation + 1, seq, seq, 0, 0}
    fields[n + 9], fields[n + 10] = 'turn_at', lease[3] .. ' ' .. clock[1]
  end
  redis.call('HSET', K.state, unpack(fields))
  if usage then count_usage(usage) end
  count_spent(spent)
  if v[16] then tell_watchers(v[16], version) end
  if v.owner then tell_owner(v.owner, {at = now_text}) end
  return record_operation(answer, false)
end
