-- Changes an owner's memory files, if they are as the caller read them. It rewrites the file A.path, which held
-- what has the seal A.seal, or else ARGV[3], as ARGV[2]. With A.tree, the mark of `memory_read.lua`, it makes that file instead, or carries out
-- A.moves, each a path and a new one, or a path alone to remove it.
-- Answers {'ok'}, {'changed'}, or {'full'} if the files would grow past A.limit bytes.
--include own_write
--include seals
local early = open_once() or wrong_type(K.files, 'hash')
if early then return early end
local old = A.path and redis.call('HGET', K.files, A.path)
local is_same = A.seal == seal_of(old) and old and (S.data_key or ARGV[3] == old)
if A.tree and A.tree ~= (S.tree or '') or A.seal and not is_same then return {'changed'} end
local growth = A.path and text_bytes(ARGV[2]) - text_bytes(old) or 0
if growth > 0 and number('file_bytes') + growth > A.limit then return {'full'} end

if A.path then redis.call('HSET', K.files, A.path, ARGV[2]) end
for _, move in ipairs(A.moves or {}) do
  local text = redis.call('HGET', K.files, move[1])
  if move[2] then redis.call('HSET', K.files, move[2], text) else growth = growth - text_bytes(text) end
  redis.call('HDEL', K.files, move[1])
end
add('file_bytes', growth)
if A.tree then set('tree', CALL.op) end
return end_own_write({'ok'})
