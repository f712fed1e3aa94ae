-- The only code that knows where the row of a seq lies, but for the quick ways.
--include heads
--include state
local MOST_READS = 200

local function row_at(seq) return redis.call('LINDEX', K.messages, integer(seq)) end
local function replace_row(seq, row) redis.call('LSET', K.messages, integer(seq), row) end
local function row_starts_with(seq, head) return string.sub(row_at(seq) or '', 1, #head) == head end

local function head_before(seq)
  local row = seq > 0 and row_at(seq - 1) or ''
  return string.sub(row, 1, (string.find(row, ',"agent":', 1, true) or 1) - 1)
end

local function push_rows(rows)
  for _, row in ipairs(rows) do
    if #row > LARGE_ROW then
      add('large_bytes', #row)
      if #row > number('largest') then set('largest', #row) end
    end
  end
  if rows[1] then redis.call('RPUSH', K.messages, unpack(rows)) end
end

-- Gives the rows from `start` up to `stop`, and the first one's seq. If they are large, it gives only
-- those at the start, or with `backward` those at the end.
local function rows_between(start, stop, backward)
  if start >= stop then return {}, start end
  local step = math.max(1, math.floor(STEP_BYTES / math.max(number('largest'), LARGE_ROW)))
  if stop - start <= step then return redis.call('LRANGE', K.messages, integer(start), integer(stop - 1)), start end
  local by_seq, bytes, low = {}, 0, backward and stop or start
  local high = low
  for _ = 1, MOST_READS do
    local from, to = high, math.min(stop, high + step)
    if backward then from, to = math.max(start, low - step), low end
    if from >= to or bytes >= STEP_BYTES then break end
    for i, row in ipairs(redis.call('LRANGE', K.messages, integer(from), integer(to - 1))) do
      by_seq[from + i - 1], bytes = row, bytes + #row
    end
    low, high = math.min(low, from), math.max(high, to)
  end
  local rows = {}
  for seq = low, high - 1 do rows[#rows + 1] = by_seq[seq] end
  return rows, low
end

-- As `rows_between` going backward, up to `most` rows. It jumps over mail that is not for `reader`, by the
-- `mails` in each such row's head: see `mail_deliver.lua`. The row before `stop` is always among them.
local function rows_for(reader, start, stop, most)
  if not S.mail_run then return rows_between(math.max(start, stop - most), stop, true) end
  local newest_first, bytes, low, length = {}, 0, stop, 2
  for _ = 1, MOST_READS do
    if low <= start or #newest_first >= most or bytes >= STEP_BYTES then break end
    local rows, from = rows_between(math.max(start, low - math.min(length, most - #newest_first)), low, true)
    length = 4 * length
    for i = #rows, 1, -1 do
      low = from + i - 1
      local first, lasts = string.match(rows[i], '^{"seq":%d+,"at":[%d.]+,[%w":,]-"id":"[^"]*","mails":"(%d+)([^"]*)"')
      local wanted = first and (tonumber(string.match(lasts, ' ' .. reader .. ':(%d+)')) or first - 1) or low
      if wanted == low or low == stop - 1 then newest_first[#newest_first + 1], bytes = rows[i], bytes + #rows[i] end
      if wanted < low then
        low, length = math.max(start, wanted + 1), 2
        break
      end
    end
  end
  local rows = {}
  for i = #newest_first, 1, -1 do rows[#rows + 1] = newest_first[i] end
  return rows, low
end
