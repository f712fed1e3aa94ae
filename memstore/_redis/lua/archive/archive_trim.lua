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
set('prompt_at_cut', prompt_at_cut())
splice_rows(start, stop - away(), {}) -- So a full Redis lets the rest through.
set('kept', start)
set('away', stop - start)
if total then set('away_tokens', total) end
if whole then set('asleep', 1) end
save()
apply_expiry()
has_gaps = 0
return {'ok'}
