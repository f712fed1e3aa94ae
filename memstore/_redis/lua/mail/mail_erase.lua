-- Erases the mail A.mail from A.agent's mailbox, or without an agent from the dead letters or A.stream.
-- For `rekey`, it takes no mail but A.bodies: see `copy_mail`.
-- XDEL only marks an entry, and its bytes stay in the key for as long as a neighbour does. So the
-- stream is written anew, in steps if it is large. A repeat does no harm. Answers {'ok'}.
--include mail
--include bulk
local key = A.agent and mailbox_key(A.agent) or session_key(A.stream or 'dead')
local refusal = open_session(key)
if refusal then return refusal end
if redis.call('XLEN', key) == 0 then return confirmed({'ok'}) end

-- Whatever was handed out and is still here is held, so the last hold is as far as readers have come.
local reached = A.agent and redis.call('XPENDING', key, GROUP)[3] or '0'
local old, work = session_key('whole'), {kind = 'erase', agent = A.agent, mail = A.mail, stream = A.stream, bodies = A.bodies}
redis.call('RENAME', key, old)
if A.agent then redis.call('XGROUP', 'CREATE', key, GROUP, reached, 'MKSTREAM') end
if copy_mail(old, work) then
  redis.call('UNLINK', old)
else
  begin_bulk(old, work)
  save()
end
return {'ok'}
