-- Takes the A.limit oldest marks. If their taker dies, the sweep sets them again. Answers {'ok', ids}.
--include marks
return take_marks(K.archivable, A.limit)
