-- Answers {'ok', now} by the clock of the server that holds K.state.
--include base
return {'ok', now_text}
