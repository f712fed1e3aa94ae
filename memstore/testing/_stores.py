"""Stores on fakeredis, for tests that should need no server."""

from typing import Any, Unpack

from memstore import AsyncMemStore, MemStore, Unavailable
from memstore._types import StoreSettings


def _fakeredis() -> Any:
    try:
        import fakeredis
        import lupa  # noqa: F401
    except ImportError:
        raise Unavailable(
            "a fake store needs fakeredis with Lua: install memstore's `testing` extra"
        ) from None
    return fakeredis


def fake_store(**settings: Unpack[StoreSettings]) -> MemStore:
    """A new, empty store in this process's memory. It summarises with "extractive" unless told otherwise."""
    fakeredis = _fakeredis()
    settings.setdefault("summarizer", "extractive")
    return MemStore(fakeredis.FakeRedis(server=fakeredis.FakeServer()), **settings)


def fake_async_store(**settings: Unpack[StoreSettings]) -> AsyncMemStore:
    """`fake_store` for asyncio."""
    fakeredis = _fakeredis()
    settings.setdefault("summarizer", "extractive")
    client = fakeredis.FakeAsyncRedis(server=fakeredis.FakeServer())
    return AsyncMemStore(client, **settings)
