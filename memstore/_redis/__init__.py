"""What memstore keeps in Redis, and how it is reached: keys, rows, state, scripts, and the two drivers."""
