"""Conversations as files. Only `exporting.py` and `importing.py` talk to Redis."""

from memstore._transcripts.reading import read_messages

__all__ = ["read_messages"]
