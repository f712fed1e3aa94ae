"""Stores on fakeredis, for tests that should need no server."""

from typing import Any

from memstore import AsyncMemStore, MemStore, Unavailable


def _fakeredis() -> Any:
    try:
        import fakeredis
        import lupa  # noqa: F401
    except ImportError:
        raise Unavailable(
            "a fake store needs fakeredis with Lua: install memstore's `testing` extra"
        ) from None
    return fakeredis


def fake_store(**settings: Any) -> MemStore:
    """A new, empty store in this process's memory. It summarises with "extractive" unless told otherwise."""
    fakeredis = _fakeredis()
    return MemStore(
        fakeredis.FakeRedis(server=fakeredis.FakeServer()), **{"summarizer": "extractive", **settings}
    )


def fake_async_store(**settings: Any) -> AsyncMemStore:
    """`fake_store` for asyncio."""
    fakeredis = _fakeredis()
    client = fakeredis.FakeAsyncRedis(server=fakeredis.FakeServer())
    return AsyncMemStore(client, **{"summarizer": "extractive", **settings})
