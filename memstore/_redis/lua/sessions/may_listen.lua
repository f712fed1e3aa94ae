-- Answers {'ok', 1 if the caller's user may subscribe to the channel K.news}.
--include base
return {'ok', may('SUBSCRIBE', K.news) and 1 or 0}
