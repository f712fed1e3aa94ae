-- Adds entries to the log. A.entries holds {tokens, is_prompt} for each row in ARGV[2...].
--include clock
--include state
--include retractions

local function push_entries()
  local seq, total, prompt = number('count'), number('tokens'), S.prompt
  local batch, at = {}, string.sub(now_text, 1, -4)
  for i, entry in ipairs(A.entries) do
    total = total + entry[1]
    local head = prompt
      and string.format('{"seq":%d,"at":%s,"total":%d,"prompt":%d,"id":"%s",', seq, at, total, prompt, A.op)
      or string.format('{"seq":%d,"at":%s,"total":%d,"id":"%s",', seq, at, total, A.op)
    batch[#batch + 1] = head .. ARGV[i + 1]
    if entry[2] then prompt = seq end
    seq = seq + 1
    if #batch == 1000 or i == #A.entries then -- unpack() fails at 8,000 values.
      redis.call('RPUSH', K.messages, unpack(batch))
      batch = {}
    end
  end
  set('count', seq)
  set('last', seq - 1)
  set('tokens', total)
  set('appended', now_text)
  if prompt ~= S.prompt then set('prompt', prompt) end
end

-- What a caller's key stands for: {first, last, digest, turn}. A retracted first entry frees it.
local function recall_key(field)
  local stored = redis.call('HGET', K.keys, field)
  local record = stored and cjson.decode(stored)
  if record and not run_at(record.first) then return record end
end
