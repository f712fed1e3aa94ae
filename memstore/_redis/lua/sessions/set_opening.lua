-- Keeps ARGV[2], the start of the first prompt as it was at A.stamp, if the session has an owner. The first
-- release would fail to erase it from any other. A repeat does no harm. Answers {'ok'}.
--include state
local refusal = read_state()
if refusal then return refusal end
if owner() and stamp_of_log() == A.stamp then redis.call('HSET', K.state, 'opening', ' ' .. ARGV[2]) end
return {'ok'}
