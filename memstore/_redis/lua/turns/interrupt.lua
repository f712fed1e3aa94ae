-- Asks the holder of the turn to stop. Answers {'ok', 1 if there is one}.
--include once
local early = open_once(K.turn)
if early then return early end
local holder = S.format and redis.call('GET', K.turn)
if not holder then return {'ok', 0} end

redis.call('DEL', session_key('whole')) -- Needs no memory, so a full Redis lets the rest through.
set('interrupted', string.match(holder, '%S*$'))
save()
announce('interrupt')
return remember({'ok', 1})
