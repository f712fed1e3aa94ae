"""How sessions lie in Redis: keys, scripts, connections, and the drivers that send commands."""
