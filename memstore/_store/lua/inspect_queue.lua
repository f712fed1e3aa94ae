-- Reads RQ's K.queue and K.registry. It writes nothing.
-- Answers {'ok', queued jobs, {{host, pid, state, last heartbeat}...}}.
--include base
local refusal = wrong_type(K.queue, 'list', K.registry, 'set')
if refusal then return refusal end
local threads = {}
for _, key in ipairs(redis.call('SMEMBERS', K.registry)) do
  local thread = redis.call('HMGET', key, 'hostname', 'pid', 'state', 'last_heartbeat')
  if thread[1] and thread[2] and thread[4] then -- A name stays in the registry after its hash has expired.
    threads[#threads + 1] = {thread[1], thread[2], thread[3] or '', thread[4]}
  end
end
return {'ok', redis.call('LLEN', K.queue), threads}
