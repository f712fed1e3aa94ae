-- The only code that knows where the row of a seq lies, but for the quick ways.
--
-- With an archive, objects have all the rows before `archived`. The list has the first `kept` rows, lacks the
-- next `away`, and has the rest. In place of a row that it lacks, a script answers with a *gap*: the byte FE,
-- "row" or "head", the seq and the object's path. The caller fills those in. A changed row of an object is
-- in the hash `patches`.
--include heads
--include state
local MOST_READS = 200

-- The place in the list, or nothing for a row that it lacks.
local function index_of(seq)
  local lacking = away()
  if lacking == 0 or seq < number('kept') then return seq end
  if seq >= number('kept') + lacking then return seq - lacking end
end

-- The list `objects` has the session's opening, and then "BYTES START-STOP-..." for each object.
-- Gives the place there of the one that has `seq`, its name, start, stop and bytes.
local function object_at(seq)
  local key = session_key('objects')
  local low, high = 1, redis.call('LLEN', key) - 1
  while low <= high do
    local middle = math.floor((low + high) / 2)
    local bytes, name, start, stop = string.match(redis.call('LINDEX', key, middle), '^(%d+) ((%d+)%-(%d+)%-.*)$')
    if not name then break end
    start, stop = tonumber(start), tonumber(stop)
    if seq < start then high = middle - 1 elseif seq >= stop then low = middle + 1 else return middle, name, start, stop, tonumber(bytes) end
  end
  return false, '', seq, number('archived'), 0
end

local function gap(kind, seq, name)
  has_gaps = 1
  return '\254' .. kind .. ' ' .. integer(seq) .. ' ' .. S.archive .. '/' .. name
end

-- As LRANGE, with the rows' bytes.
local function rows_in(start, stop)
  local rows, bytes = {}, 0
  while start < stop do
    local index, to = index_of(start), stop
    if index then
      if away() > 0 and start < number('kept') then to = math.min(stop, number('kept')) end
      local some = redis.call('LRANGE', K.messages, integer(index), integer(index + to - start - 1))
      for _, row in ipairs(some) do rows[#rows + 1], bytes = row, bytes + #row end
    else
      local _, name, first, last, size = object_at(start)
      local has_patches = redis.call('EXISTS', session_key('patches')) == 1
      to = math.min(stop, last, number('kept') + away())
      for seq = start, to - 1 do
        rows[#rows + 1] = has_patches and redis.call('HGET', session_key('patches'), integer(seq)) or gap('row', seq, name)
      end
      bytes = bytes + size * (to - start) / (last - first)
    end
    start = to
  end
  return rows, bytes
end

local function row_at(seq) return seq >= 0 and rows_in(seq, seq + 1)[1] end

local function replace_row(seq, row)
  seq = tonumber(seq)
  if index_of(seq) then redis.call('LSET', K.messages, integer(index_of(seq)), row) end
  if has_feature('archive') and seq < number('archived') then redis.call('HSET', session_key('patches'), integer(seq), row) end
end

-- An archived row stays for as long as its session does, so `created` can vouch for it.
local function row_starts_with(seq, head, created)
  if not index_of(seq) then return created == S.created end
  return string.sub(redis.call('LINDEX', K.messages, integer(index_of(seq))) or '', 1, #head) == head
end

local function head_before(seq)
  if seq > 0 and not index_of(seq - 1) then return gap('head', seq - 1, (select(2, object_at(seq - 1)))) end
  local row = row_at(seq - 1) or ''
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

-- Puts `rows`, from their second on, in place of the list's items from `start` up to `stop`. Its first write needs
-- no memory.
local function splice_rows(start, stop, rows)
  local first = start > 0 and redis.call('LRANGE', K.messages, 0, start - 1) or {}
  redis.call('LTRIM', K.messages, integer(stop), -1)
  for i = #rows, 2, -1 do redis.call('LPUSH', K.messages, rows[i]) end
  for i = #first, 1, -1 do redis.call('LPUSH', K.messages, first[i]) end
end

-- Gives the rows from `start` up to `stop`, and the first one's seq. If they are large, it gives only
-- those at the start, or with `backward` those at the end.
local function rows_between(start, stop, backward)
  if start >= stop then return {}, start end
  local step = math.max(1, math.floor(STEP_BYTES / math.max(number('largest'), LARGE_ROW)))
  if stop - start <= step then
    return away() > 0 and rows_in(start, stop) or redis.call('LRANGE', K.messages, integer(start), integer(stop - 1)), start
  end
  local by_seq, bytes, low = {}, 0, backward and stop or start
  local high = low
  for _ = 1, MOST_READS do
    local from, to = high, math.min(stop, high + step)
    if backward then from, to = math.max(start, low - step), low end
    if from >= to or bytes >= STEP_BYTES then break end
    local some, size = rows_in(from, to)
    for i, row in ipairs(some) do by_seq[from + i - 1] = row end
    low, high, bytes = math.min(low, from), math.max(high, to), bytes + size
  end
  local rows = {}
  for seq = low, high - 1 do rows[#rows + 1] = by_seq[seq] end
  return rows, low
end

-- A gap counts as the most that its row can have.
local function weight_of(row) return string.byte(row) == 254 and math.max(number('largest'), LARGE_ROW) or #row end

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
      if wanted == low or low == stop - 1 then newest_first[#newest_first + 1], bytes = rows[i], bytes + weight_of(rows[i]) end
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
