"""The workers' slow pass, which makes the shared sets and the owners' lists agree with the sessions."""

import contextlib
from collections.abc import Sequence

from memstore._errors import IncompatibleData, InvalidArgument, MemStoreError
from memstore._redis import scripts
from memstore._redis.effects import Op, Pager
from memstore._redis.executor import BoundOwner
from memstore._redis.keys import Keys, owner_in, session_id_in, sweep_pattern
from memstore._redis.state import INDEX_FROM
from memstore._sessions.handle import Backend, Handle

EMBED_FROM = 1000
"""The weight of log for which workers that have an embedder make a segment."""
_KEYS, _LAST = 200, 2**40
_COMING_FOR = 7200  # Seconds. What is staged for a session that never came has expired by then.


def sweep(backend: Backend, cursor: int) -> Op[int]:
    """One small step: list some sessions again, drop some that are gone, and have their search indexes
    looked at. Gives the next cursor."""
    prefix, redis = backend.settings.prefix, backend.redis
    cursor, keys = yield from redis.scan(cursor, sweep_pattern(prefix), _KEYS)
    ids = [session_id for key in keys if (session_id := session_id_in(prefix, key)) is not None]
    for member in (yield from redis.send(("ZRANDMEMBER", backend.shared.keys["sessions"], _KEYS // 10))):
        listed = member.decode(errors="replace")
        if not (yield from redis.send(("EXISTS", Keys(prefix, listed)["state"]))):
            ids.append(listed)
    index_from = EMBED_FROM if backend.settings.embedder else INDEX_FROM
    for session_id in ids:
        # That is reported to whoever uses the session. It must not stop the sweep.
        with contextlib.suppress(IncompatibleData, InvalidArgument):
            yield from scripts.relist(
                Handle(backend, session_id), index_from=index_from, archiving=bool(redis.archive.url)
            )
    owners = {owner_in(prefix, key, name) for key in keys for name in ("sessions", "search")}
    marks = [f"session {id}" for key in keys if (id := session_id_in(prefix, key, "search"))]
    with contextlib.suppress(MemStoreError):
        for owner in filter(None, owners):
            marks.append(f"owner {owner}")
            yield from _tidy(BoundOwner(redis, owner))
    if marks:
        with contextlib.suppress(MemStoreError):
            yield from mark_for_indexing(backend, marks)
    return cursor


def mark_for_indexing(backend: Backend, marks: list[str]) -> Op[object]:
    """Those that writers set come first."""
    scored = [part for mark in marks for part in (_LAST, mark)]
    return backend.redis.send(("ZADD", backend.shared.keys["reindex"], "NX", *scored))


def listed(owner: BoundOwner) -> Pager[tuple[str, str]]:
    """Its ids and scores in no order, however they move meanwhile. One may come twice, or have no session."""
    cursor: int | None = 0

    def page() -> Op[list[tuple[str, str]] | None]:
        nonlocal cursor
        if cursor is None:
            return None
        place, found = yield from owner.redis.send(("ZSCAN", owner.keys["sessions"], cursor, "COUNT", 100))
        cursor = int(place) or None
        return entries_in(found)

    return page


def _tidy(owner: BoundOwner) -> Op[None]:
    """A session that has lost only its state stays, so that erasure finds the rest."""
    redis, pages = owner.redis, listed(owner)
    while (entries := (yield from pages())) is not None:
        names = yield from redis.send_each(
            [("HGET", Keys(redis.prefix, id)["state"], "owner") for id, _ in entries]
        )
        others = [
            (entry, name) for entry, name in zip(entries, names, strict=True) if name != owner.name.encode()
        ]
        if others:
            now = yield from scripts.clock(owner)
            logs = yield from redis.send_each(
                [("EXISTS", *Keys(redis.prefix, id).of(("messages", "objects"))) for (id, _), _ in others]
            )
            gone = [entry for (entry, name), has_log in zip(others, logs, strict=True) if name or not has_log]
            yield from forget(owner, [entry for entry in gone if not may_yet_come(entry, now)])


def may_yet_come(entry: tuple[str, str], now: float) -> bool:
    """Whether it was listed lately, for a session that was about to be made."""
    return float(entry[1]) < min(0, _COMING_FOR - now)


def entries_in(reply: Sequence[object]) -> list[tuple[str, str]]:
    """Members and scores, which RESP3 gives in pairs, and RESP2 one after the other."""
    flat = [each for part in reply for each in (part if isinstance(part, list | tuple) else [part])]
    texts = [each.decode(errors="replace") if isinstance(each, bytes) else str(each) for each in flat]
    return list(zip(texts[::2], texts[1::2], strict=True))


def forget(owner: BoundOwner, entries: Sequence[tuple[str, str]]) -> Op[None]:
    """Take sessions that were found to be gone off the owner's list."""
    if entries:
        yield from scripts.owner_forget(owner, entries=entries, for_good=not owner.redis.sharded)
