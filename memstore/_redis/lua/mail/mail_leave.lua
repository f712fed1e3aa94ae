-- Takes A.agent, who only came to send, off the session's agents, unless it has been sent mail.
-- Otherwise broadcasts would fill a mailbox that nobody reads. A repeat does no harm. Answers {'ok'}.
--include mail
local refusal = open_session(K.agents)
if refusal then return refusal end
if redis.call('EXISTS', mailbox_key(A.agent)) == 0 then redis.call('HDEL', K.agents, A.agent) end
return {'ok'}
