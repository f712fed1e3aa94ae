"""The two shared sets: claiming the sessions that are due, and the sweep that keeps both sets true."""

from memstore._errors import IncompatibleData, InvalidArgument
from memstore._ops.handle import Backend, Handle
from memstore._store.effects import Op
from memstore._store.keys import Keys, session_id_in, state_pattern

_SWEEP_KEYS = 200


def claim_due(backend: Backend, limit: int, seconds: float) -> Op[list[str]]:
    args = {"limit": limit, "seconds": seconds}
    _, ids = yield from backend.link.script("claim_due", backend.shared_keys, "", args)
    return [session_id.decode(errors="replace") for session_id in ids]


def postpone(backend: Backend, session_id: str, seconds: float) -> Op[None]:
    yield from backend.link.script(
        "postpone_due", backend.shared_keys, "", {"id": session_id, "seconds": seconds}
    )


def count_due(backend: Backend) -> Op[int]:
    _, _, _, due, _ = yield from backend.link.script("inspect_backlog", backend.shared_keys, "", {})
    return int(due)


def sweep(backend: Backend, cursor: int) -> Op[int]:
    """One small step: restore some sessions' hints, and drop some stale ones. Gives the next cursor."""
    prefix, link = backend.settings.prefix, backend.link
    cursor, keys = yield from link.scan(cursor, state_pattern(prefix), _SWEEP_KEYS)
    ids = [session_id for key in keys if (session_id := session_id_in(prefix, key)) is not None]
    for member in (yield from link.send(("ZRANDMEMBER", backend.shared_keys["sessions"], _SWEEP_KEYS // 10))):
        listed = member.decode(errors="replace")
        if not (yield from link.send(("EXISTS", Keys(prefix, listed)["state"]))):
            ids.append(listed)
    for session_id in ids:
        try:
            yield from Handle(backend, session_id).script("rehint", {})
        except (IncompatibleData, InvalidArgument):
            continue  # Reported to whoever uses that session; it must not stop the sweep.
    return cursor
