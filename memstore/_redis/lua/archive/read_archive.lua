-- What an archiver needs to know. A.whole says that the session counts as idle. Answers 'ok' and the fields of
-- `Archived`, with the names of up to 1,000 objects that have rows from A.start up to A.stop, or with A.summaries,
-- their summaries. It answers {'absent'} also for a session with no archive, unless A.even_if_none.
--include rows
--include archiving
--include retire
local refusal = open_session(K.objects, K.patches, K.summaries)
if refusal then return refusal end
if not (S.format and (A.even_if_none or has_feature('archive'))) then return {'absent'} end
local names, seq = {}, A.start or 0
local place = A.summaries and summaries_up_to(seq)
while place and #names < STEP_ITEMS do
  local stored = redis.call('LINDEX', K.summaries, place + #names)
  if not object_of(stored) or summary_head(stored).start >= A.stop then break end
  names[#names + 1] = object_of(stored)
end
while not place and seq < math.min(A.stop or 0, number('archived')) and #names < STEP_ITEMS do
  local _, name, _, stop = object_at(seq)
  if name == '' then return {'missing', K.objects} end
  names[#names + 1], seq = name, stop
end

-- A context needs the rows that are in use, or as many of them as make half as much again as its budget.
local count, whole, first_needed = number('count'), A.whole or is_idle(), first_in_use()
local tail = number('kept') + away()
local total = tail < count and tonumber(string.match(row_at(tail), '^{"seq":%d+,"at":[^,]+,"total":(%d+)'))
local lacking = 1.5 * (policy('context_tokens') or 0) + number('retracted_tokens') - number('tokens') + (total or number('tokens'))
local guess = lacking <= 0 and tail or tail - math.max(count - tail, math.ceil(lacking * count / math.max(1, number('tokens'))))
local is_all_needed = lacking <= 0 or guess <= number('folded')
if guess > number('folded') then first_needed = guess end
local start, stop = spare_rows(whole)
return {'ok', now_text, S.archive or '', stamp_of_log(), count, whole and 1 or 0, worth_archiving(whole),
  summary_to_archive(whole) or -1, place or 0, stop - start - away(), number('archived'), number('offered'), number('offered_summaries'),
  number('lead'), number('kept'), away(),
  first_needed, is_all_needed and 1 or 0, integer(number('expires_ms')), redis.call('HKEYS', K.patches), names}
