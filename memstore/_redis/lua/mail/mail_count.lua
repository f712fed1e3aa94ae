-- Counts the session's mail, without taking any or joining. It writes nothing.
-- Answers {'ok', {{agent, 1 if it has joined, unacknowledged, of which handed out}...}, dead letters}.
--include mail
local refusal = open_session(K.agents, K.dead)
if refusal then return refusal end
local agents, boxes = redis.call('HGETALL', K.agents), {}
for i = 1, #agents, 2 do
  local key = mailbox_key(agents[i])
  local length = redis.call('XLEN', key)
  local taken = length > 0 and redis.call('XPENDING', key, GROUP)[1] or 0
  boxes[#boxes + 1] = {agents[i], agents[i + 1] == 'joined' and 1 or 0, length, taken}
end
return {'ok', boxes, redis.call('XLEN', K.dead)}
