"""Everything that memstore does to Redis, written once as generators. See `_store/effects.py`."""
