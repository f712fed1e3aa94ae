-- The whole store at a glance, in time that does not grow with the sessions. It writes nothing.
-- K.queue and K.registry are RQ's. Answers {'ok', now, sessions, marks, marks that are due,
-- {id, time} of the earliest mark, queued jobs, {{host, pid, state, last heartbeat}...}}.
--include base
local refusal = wrong_type(K.sessions, 'zset', K.due, 'zset', K.queue, 'list', K.registry, 'set')
if refusal then return refusal end
local threads = {}
for _, key in ipairs(redis.call('SMEMBERS', K.registry)) do
  local thread = redis.call('HMGET', key, 'hostname', 'pid', 'state', 'last_heartbeat')
  if thread[1] and thread[2] and thread[4] then -- A name stays in the registry after its hash has expired.
    threads[#threads + 1] = {thread[1], thread[2], thread[3] or '', thread[4]}
  end
end
return {
  'ok', seconds(now), redis.call('ZCARD', K.sessions), redis.call('ZCARD', K.due),
  redis.call('ZCOUNT', K.due, '-inf', seconds(now)), redis.call('ZRANGE', K.due, 0, 0, 'WITHSCORES'),
  redis.call('LLEN', K.queue), threads,
}
