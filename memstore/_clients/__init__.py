"""The public classes. Each method hands one operation to a driver, and has no logic of its own.

`blocking.py` is written by hand, and `scripts/twin.py` makes `aio.py` from it.
"""
