-- Answers {'ok', now} by the clock of the server that holds the session.
--include clock
local _ = K.state
return {'ok', now_text}
