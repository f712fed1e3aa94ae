"""How sessions lie in Redis: keys, stored records, scripts, and the drivers that send commands."""
