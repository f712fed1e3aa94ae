-- One moment of the search index of a session or an owner: see `_search/segments.py`.
-- Answers {'ok', manifest, {{session, mark, coverage}...}, {{frequency, {{segment, postings}...}}...}}.
-- The sessions are A.session, or else the owner's that may be out of date. For each of A.terms, with its place in
-- A.hashes, it gives all the postings, or if there are over A.most, no fewer than the newest A.newest.
-- With A.voiding, whoever is at work on the index loses the right to change it.
--include state
local refusal = read_state() or wrong_type(K.search, 'hash')
if refusal then return refusal end
if A.voiding then redis.call('DEL', session_key('indexing')) end
local manifest = redis.call('HGET', K.search, 'manifest')
local segments = manifest and cjson.decode(manifest).segments or {}

local unindexed, sessions = session_key('unindexed'), {}
local marks = A.session and {A.session, ''} or redis.call('ZRANGE', unindexed, 0, -1, 'WITHSCORES')
for i = 1, #marks, 2 do
  sessions[#sessions + 1] = {marks[i], marks[i + 1], redis.call('HGET', K.search, 'of ' .. marks[i]) or ''}
end

local function postings_in(segment, term, hash)
  local bucket = redis.call('HGET', K.search, segment.id .. ' ' .. integer(hash % segment.buckets)) or ''
  local _, at = string.find(bucket, '\255' .. term .. '\254', 1, true)
  if not at then return end
  local entry = string.sub(bucket, at + 1, (string.find(bucket, '\255', at + 1, true) or 0) - 1)
  local count, start = string.match(entry, '^(%d+)\253()')
  if count then return string.sub(entry, start), tonumber(count) end
  return entry, select(2, string.gsub(entry, '[^\128-\191]', ''))
end

local terms = {}
for t, term in ipairs(A.terms) do
  local frequency, all, newest = 0, {}, {}
  for s = #segments, 1, -1 do
    local postings, count = postings_in(segments[s], term, A.hashes[t])
    if postings then
      if frequency <= A.most then all[#all + 1] = {s - 1, postings} end
      if frequency < A.newest then -- A posting has three bytes at most.
        local bytes = count <= A.newest and #postings or math.min(3 * A.newest, #postings - count + A.newest)
        newest[#newest + 1] = {s - 1, string.sub(postings, 1, bytes)}
      end
      frequency = frequency + count
    end
  end
  terms[t] = {frequency, frequency <= A.most and all or newest}
end
return {'ok', manifest or '', sessions, terms}
