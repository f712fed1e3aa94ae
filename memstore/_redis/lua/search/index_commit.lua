-- Changes a search index whole, if its manifest still has A.version, and A.holder, if given, has its lock.
-- It removes the fields A.removed, and sets those in ARGV[2...], which are names and values. With A.emptied it
-- removes them all. A.done are the sessions and marks that leave an owner's `unindexed`. A repeat answers
-- {'changed'}, as if another had been first. Otherwise it answers {'ok'}.
--include state
local refusal = read_state() or wrong_type(K.search, 'hash')
if refusal then return refusal end
local manifest = redis.call('HGET', K.search, 'manifest')
if (manifest and cjson.decode(manifest).version or '') ~= A.version then return {'changed'} end
if A.holder and redis.call('GET', K.indexing) ~= A.holder then return {'changed'} end
if A.created and A.created ~= S.created then return {'changed'} end

-- An erasure has no holder. Its first write needs no memory, so a full Redis lets the rest through.
if not A.holder then redis.call('HDEL', K.search, 'manifest') end
if A.emptied then redis.call('DEL', K.search) end
for _, field in ipairs(A.removed) do redis.call('HDEL', K.search, field) end
for i = 2, #ARGV, 2 do redis.call('HSET', K.search, ARGV[i], ARGV[i + 1]) end
if S.expires_ms then redis.call('PEXPIREAT', K.search, S.expires_ms) end
local unindexed = session_key('unindexed')
for _, entry in ipairs(A.done) do
  if redis.call('ZSCORE', unindexed, entry[1]) == entry[2] then redis.call('ZREM', unindexed, entry[1]) end
end
return confirmed({'ok'})
