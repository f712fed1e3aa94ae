"""Owners: whoever a set of sessions belongs to. The guard itself is in `lua/include/frame.lua`."""
