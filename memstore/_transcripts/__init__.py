"""Conversations as files. Nothing here talks to Redis."""

from memstore._transcripts.openai import from_openai
from memstore._transcripts.reading import read_messages

__all__ = ["from_openai", "read_messages"]
