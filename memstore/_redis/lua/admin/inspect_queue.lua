-- Reads RQ's K.queue and K.registry, and whether the keys A.suspended and A.dispatcher exist. Those two
-- are not declared, as an older ACL forbids them. It writes nothing. Answers {'ok', now, queued jobs,
-- suspended, dispatched, {{ms to live, host, pid, last heartbeat, state, address, kind, scope, trouble,
-- 1 if all its jobs have failed}...}}.
--include base
--include clock
local refusal = wrong_type(K.queue, 'list', K.registry, 'set')
if refusal then return refusal end
local workers = {}
for _, key in ipairs(redis.call('SMEMBERS', K.registry)) do
  local v = redis.call('HMGET', key, 'hostname', 'pid', 'last_heartbeat', 'state', 'ip_address',
    'memstore_kind', 'memstore_scope', 'memstore_trouble', 'failed_job_count', 'successful_job_count')
  if v[1] and v[2] and v[3] then -- A name stays in the registry after its hash has expired.
    workers[#workers + 1] = {
      redis.call('PTTL', key), v[1], v[2], v[3], v[4] or '', v[5] or '', v[6] or '', v[7] or '', v[8] or '',
      v[9] and not v[10] and 1 or 0,
    }
  end
end
local function exists(key) return redis.pcall('EXISTS', key) == 1 and 1 or 0 end
return {'ok', now_text, redis.call('LLEN', K.queue), exists(A.suspended), exists(A.dispatcher), workers}
