"""The public classes. Each method hands one operation to a driver; the logic is in `_ops`.

`blocking.py` carries the documentation, and `aio.py` is its twin for asyncio. A test keeps their
signatures equal.
"""
