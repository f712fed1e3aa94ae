"""Finding sessions: all of a store's, the members of a group, and those that the shared sets have lost."""

from memstore._checks import check_name
from memstore._errors import IncompatibleData, InvalidArgument, SessionNotFound
from memstore._redis import scripts
from memstore._redis.effects import Op, Pager
from memstore._redis.keys import Keys, session_id_in, shared_key, state_pattern
from memstore._sessions.handle import Backend, Handle
from memstore._sessions.status import status
from memstore._values import Status

_PAGE, _SWEEP_KEYS = 100, 200
_LONGEST_MEMBER = 2**16


def session_ids(backend: Backend, length: int = _PAGE) -> Pager[str]:
    """Newest first. The shared set may be behind, so ids whose sessions have expired are passed over.

    A session that is written to jumps to the top, past a reader on its way down. So a second pass goes
    up, which nothing can jump past, and gives those that were missed and are not new.
    """
    seen: set[str] = set()
    after: list[str] = []  # The last member given, and its score.
    top, rising, is_done = 0.0, False, False

    def page() -> Op[list[str] | None]:
        nonlocal after, top, rising, is_done
        if is_done:
            return None
        was_rising, limit, (member, score) = rising, 10 * _PAGE if rising else length, after or (None, None)
        flat = yield from scripts.list_sessions(
            backend.shared, limit=limit, rising=rising, member=member, score=score
        )
        is_last = len(flat) < 2 * limit
        is_done = is_last and (rising or not after)  # One page is one moment.
        top, after, rising = (
            top or float(flat[1] if flat else 0),
            [] if is_last else flat[-2:],
            rising or is_last,
        )
        seen.update(ids := [id for id in flat[::2] if id not in seen])

        reads = [("HGET", Keys(backend.settings.prefix, id)["state"], "created") for id in ids]
        times = yield from backend.redis.send_each(reads if was_rising else [("EXISTS", r[1]) for r in reads])
        found = []
        for id, created in zip(ids, times, strict=True):
            if not created:
                yield from scripts.relist(Handle(backend, id))
            elif not was_rising or float(created) <= top:
                found.append(id)
        return found

    return page


def latest_id(backend: Backend) -> Op[str]:
    pager = session_ids(backend, 8)
    while (ids := (yield from pager())) is not None:
        if ids:
            return ids[0]
    raise SessionNotFound("there are no sessions yet; store.session() makes one")


def _group_key(backend: Backend, group: str) -> bytes:
    return shared_key(backend.settings.prefix, f"index:{check_name('the group', group)}")


def _member(name: str) -> bytes:
    if not isinstance(name, str) or len(name) > _LONGEST_MEMBER:
        raise InvalidArgument(f"a member's name must be a string of up to {_LONGEST_MEMBER:,} characters")
    return name.encode(errors="surrogatepass")


def join(handle: Handle, group: str, name: str) -> Op[None]:
    yield from handle.redis.send(("HSET", _group_key(handle.backend, group), _member(name), handle.id))


def members(backend: Backend, group: str, name: str | None) -> Op[dict[str, Status]]:
    key, found = _group_key(backend, group), {}
    for member in (
        [_member(name)] if name is not None else sorted((yield from backend.redis.send(("HKEYS", key))))
    ):
        if not (session_id := (yield from backend.redis.send(("HGET", key, member)))):
            continue
        handle = Handle(backend, session_id.decode())
        if not (figures := (yield from status(handle))).exists:
            yield from backend.redis.send(("HDEL", key, member))
            if (figures := (yield from status(handle))).exists:  # Its first write came in between.
                yield from backend.redis.send(("HSET", key, member, session_id))
        found[member.decode(errors="surrogatepass")] = figures
    return found


def sweep(backend: Backend, cursor: int) -> Op[int]:
    """One small step: put some sessions back in the two shared sets, and drop some that are gone.

    Gives the next cursor.
    """
    prefix, redis = backend.settings.prefix, backend.redis
    cursor, keys = yield from redis.scan(cursor, state_pattern(prefix), _SWEEP_KEYS)
    ids = [session_id for key in keys if (session_id := session_id_in(prefix, key)) is not None]
    for member in (
        yield from redis.send(("ZRANDMEMBER", backend.shared.keys["sessions"], _SWEEP_KEYS // 10))
    ):
        listed = member.decode(errors="replace")
        if not (yield from redis.send(("EXISTS", Keys(prefix, listed)["state"]))):
            ids.append(listed)
    for session_id in ids:
        try:
            yield from scripts.relist(Handle(backend, session_id))
        except (IncompatibleData, InvalidArgument):
            continue  # Reported to whoever uses that session; it must not stop the sweep.
    return cursor
