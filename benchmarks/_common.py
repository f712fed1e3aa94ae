"""What the benchmarks share."""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

import redis

from memstore import Session
from memstore._local.server import LocalServer
from memstore._messages.blocks import blocks_of
from memstore._messages.text import block_text

# With a small budget, most compactions warn that the recent messages alone are over the threshold.
logging.getLogger("memstore").setLevel(logging.CRITICAL)


@contextmanager
def throwaway_server() -> Iterator[str]:
    """The URL of a new Redis that keeps nothing on disk, and is stopped afterwards."""
    with tempfile.TemporaryDirectory(prefix="memstore-") as directory:
        server = LocalServer(Path(directory))
        server.start()
        try:
            with redis.Redis.from_url(server.url) as client:
                client.config_set("appendonly", "no")
            yield server.url
        finally:
            server.stop()


def append_and_compact(
    session: Session, message: Any, summarizer: Any, when: datetime | None = None, speaker: str | None = None
) -> None:
    """Append, then do what a worker that is never behind would do."""
    session.append(message, when=when, speaker=speaker)
    status = session.status()
    if status.tokens >= status.policy.compact_at_tokens:
        outcome = session.compact(summarizer)
        if outcome.error and "not smaller" not in outcome.error.message:
            raise SystemExit(f"compaction failed: {outcome.error.message}")


def visible_text(messages: list[Any]) -> str:
    return "\n".join(block_text(block) for message in messages for block in blocks_of(message))
