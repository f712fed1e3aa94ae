-- Takes the A.limit oldest marks. If their taker dies, the sweep sets them again. Answers {'ok', marks}.
--include marks
return take_marks(K.reindex, A.limit)
