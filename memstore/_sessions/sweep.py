"""The workers' slow pass, which makes the shared sets and the owners' lists agree with the sessions."""

import contextlib
from collections.abc import Sequence

from memstore._errors import IncompatibleData, InvalidArgument, MemStoreError
from memstore._redis import scripts
from memstore._redis.effects import Op
from memstore._redis.executor import BoundOwner
from memstore._redis.keys import Keys, owner_in, session_id_in, sweep_pattern
from memstore._sessions.handle import Backend, Handle

_KEYS, _SAMPLE, _MOST_SAMPLES = 200, 20, 50
_COMING_FOR = 7200  # Seconds. What is staged for a session that never came has expired by then.


def sweep(backend: Backend, cursor: int) -> Op[int]:
    """One small step: list some sessions again, and drop some that are gone. Gives the next cursor."""
    prefix, redis = backend.settings.prefix, backend.redis
    cursor, keys = yield from redis.scan(cursor, sweep_pattern(prefix), _KEYS)
    ids = [session_id for key in keys if (session_id := session_id_in(prefix, key)) is not None]
    for member in (yield from redis.send(("ZRANDMEMBER", backend.shared.keys["sessions"], _SAMPLE))):
        listed = member.decode(errors="replace")
        if not (yield from redis.send(("EXISTS", Keys(prefix, listed)["state"]))):
            ids.append(listed)
    for session_id in ids:
        # That is reported to whoever uses the session. It must not stop the sweep.
        with contextlib.suppress(IncompatibleData, InvalidArgument):
            yield from scripts.relist(Handle(backend, session_id))
    for owner in filter(None, (owner_in(prefix, key) for key in keys)):
        with contextlib.suppress(MemStoreError):
            yield from _tidy(BoundOwner(redis, owner))
    return cursor


def _tidy(owner: BoundOwner) -> Op[None]:
    """Takes samples of an owner's list for as long as they hold many that are gone."""
    redis = owner.redis
    for _ in range(_MOST_SAMPLES):
        flat = yield from redis.send(("ZRANDMEMBER", owner.keys["sessions"], _SAMPLE, "WITHSCORES"))
        entries = entries_in(flat)
        owners = yield from redis.send_each(
            [("HGET", Keys(redis.prefix, id)["state"], "owner") for id, _ in entries]
        )
        gone = [entry for entry, name in zip(entries, owners, strict=True) if name != owner.name.encode()]
        if gone:
            now = yield from scripts.clock(owner)
            logs = yield from redis.send_each(
                [("EXISTS", Keys(redis.prefix, id)["messages"]) for id, _ in gone]
            )
            is_anothers = {id for (id, _), name in zip(entries, owners, strict=True) if name}
            gone = [
                entry
                for entry, has_log in zip(gone, logs, strict=True)
                if (entry[0] in is_anothers or not has_log) and not may_yet_come(entry, now)
            ]
        yield from forget(owner, gone)
        if 4 * len(gone) <= _SAMPLE:
            return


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
