-- Sets the fields of `about` that A.fields names to ARGV[2...], or where that is empty, removes them.
-- Answers {'ok'}.
--include write
local early = begin_write(K.about)
if early then return early end

for i, field in ipairs(A.fields) do
  if ARGV[i + 1] ~= '' then redis.call('HSET', K.about, field, ARGV[i + 1]) end
end
for i, field in ipairs(A.fields) do
  if ARGV[i + 1] == '' then redis.call('HDEL', K.about, field) end
end
local is_used = redis.call('EXISTS', K.about) == 1
if is_used or tonumber(S.format) == 2 then set_feature('about', is_used) end
return end_write({'ok'})
