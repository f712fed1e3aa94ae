-- Adds entries to the log.
--include clock
--include heads
--include rows
--include retractions

-- Where the next row goes, and what its head will say.
local function end_of_log()
  return {seq = number('count'), total = number('tokens'), prompt = S.prompt, at = string.sub(now_text, 1, -4), op = CALL.op}
end

local function set_end_of_log(place)
  set('count', place.seq)
  set('last', place.seq - 1)
  set('tokens', place.total)
  set('appended', now_text)
  if place.prompt ~= S.prompt then set('prompt', place.prompt) end
end

-- `entries` holds {tokens, is_prompt} for each row's tail in `payloads`, which count from 2.
local function push_entries(entries, payloads)
  local place, rows = end_of_log(), {}
  for i, entry in ipairs(entries) do rows[i] = next_row(place, entry[1], entry[2], payloads[i + 1]) end
  push_rows(rows)
  set_end_of_log(place)
end

-- What a caller's key stands for: {first, last, digest, turn}. A retracted first entry frees it.
local function known_key(field)
  local stored = redis.call('HGET', K.keys, field)
  local record = stored and cjson.decode(stored)
  if record and not run_at(record.first) then return record end
end
