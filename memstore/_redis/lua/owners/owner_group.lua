-- Puts the session A.session in the owner's group A.group under the name ARGV[2], or without a session takes
-- that name out. The hash `groups` names every group, for erasure. A repeat does no harm. Answers {'ok'}.
local key = string.sub(K.groups, 1, -#'groups' - 1) .. 'index:' .. A.group
if A.session then
  redis.call('HSET', K.groups, A.group, '')
  redis.call('HSET', key, ARGV[2], A.session)
else
  redis.call('HDEL', key, ARGV[2])
  if redis.call('EXISTS', key) == 0 then redis.call('HDEL', K.groups, A.group) end
end
return {'ok'}
