-- Puts back the rows in ARGV[2...], as the caller read them at A.stamp. They start at A.start, and must be the
-- first or the last of those that the list lacks. A.is_last says that the session is then awake.
-- Answers {'ok'}, {'absent'}, or {'changed'}, as a repeat does.
--include expiry
--include rows
local refusal = open_session(K.agents)
if refusal then return refusal end
if not S.format then return {'absent'} end
local kept, length = number('kept'), #ARGV - 1
local is_at_an_end = length == 0 or A.start == kept or A.start + length == kept + away()
if stamp_of_log() ~= A.stamp or length > away() or not is_at_an_end then return {'changed'} end

set('away', away() - length)
if length > 0 and A.start == kept then set('kept', kept + length) end
save() -- A full Redis refuses this first write.
splice_rows(kept, kept, ARGV)
if A.is_last then redis.call('HDEL', K.state, 'asleep') end
apply_expiry()
return {'ok'}
