-- Answers {'ok', a mark that changes whenever a file is made, moved or removed, {the text of A.path} or {},
-- its seal, {{path, bytes}...}}. It lists the files only if A.path is none, or with A.listing.
--include state
--include seals
local refusal = read_state() or wrong_type(K.files, 'hash')
if refusal then return refusal end
local text, files = redis.call('HGET', K.files, A.path), {}
for i, path in ipairs((A.listing or not text) and redis.call('HKEYS', K.files) or {}) do
  local bytes = S.unsealed and text_bytes(redis.call('HGET', K.files, path))
    or math.max(0, redis.call('HSTRLEN', K.files, path) - (S.data_key and SEAL_BYTES or 0))
  files[i] = {path, bytes}
end
return {'ok', S.tree or '', {text or nil}, seal_of(text), files}
