-- Drops the rows that objects have and contexts do not need. It drops all that objects have if the caller took the
-- session to be idle at A.idle_at entries, and it still has so many. A repeat does no harm. Answers {'ok'} or {'absent'}.
--include expiry
--include rows
--include archiving
local refusal = open_session(K.objects, K.agents)
if refusal then return refusal end
if not S.format then return {'absent'} end
local whole = A.idle_at == number('count')
local start, stop = spare_rows(whole)
if stop - start <= away() then return {'ok'} end

local total = string.match(row_at(stop - 1), '^{"seq":%d+,"at":[^,]+,"total":(%d+)')
local first = start > 0 and redis.call('LRANGE', K.messages, 0, start - 1) or {}
redis.call('LTRIM', K.messages, stop - away(), -1) -- Needs no memory, so a full Redis lets the rest through.
for i = #first, 1, -1 do redis.call('LPUSH', K.messages, first[i]) end
set('kept', start)
set('away', stop - start)
if total then set('away_tokens', total) end
if whole then set('asleep', 1) end
save()
apply_expiry()
has_gaps = 0
return {'ok'}
