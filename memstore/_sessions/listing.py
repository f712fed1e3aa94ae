"""Finding sessions: all of a store's, and the members of a group."""

from memstore._checks import check_name
from memstore._errors import InvalidArgument, SessionNotFound
from memstore._redis import scripts
from memstore._redis.effects import Op, Pager
from memstore._redis.executor import BoundOwner
from memstore._redis.keys import Keys, shared_key
from memstore._sessions.handle import Backend, Handle
from memstore._sessions.status import absent, status
from memstore._values import Status

_PAGE = 100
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


class _Group:
    """Names with their sessions' ids. An owner has groups of its own, which are erased with it."""

    def __init__(self, backend: Backend, owner: str | None, name: str) -> None:
        self._redis, self._name = backend.redis, check_name("the group", name)
        self._owner = BoundOwner(backend.redis, owner) if owner else None
        ending = f"index:{name}"
        self.key = self._owner.keys[ending] if self._owner else shared_key(backend.settings.prefix, ending)

    def set(self, member: bytes, session_id: str | None) -> Op[object]:
        if self._owner:
            return scripts.owner_group(self._owner, member, group=self._name, session=session_id)
        return self._redis.send(
            ("HSET", self.key, member, session_id) if session_id else ("HDEL", self.key, member)
        )


def _member(name: str) -> bytes:
    if not isinstance(name, str) or len(name) > _LONGEST_MEMBER:
        raise InvalidArgument(f"a member's name must be a string of up to {_LONGEST_MEMBER:,} characters")
    return name.encode(errors="surrogatepass")


def join(handle: Handle, group: str, name: str) -> Op[None]:
    chosen, member = _Group(handle.backend, handle.owner, group), _member(name)
    if handle.owner:
        yield from handle.check_owner()
    yield from chosen.set(member, handle.id)


def members(
    backend: Backend, group: str, name: str | None, owner: str | None = None
) -> Op[dict[str, Status]]:
    chosen, found, send = _Group(backend, owner, group), {}, backend.redis.send
    for member in [_member(name)] if name is not None else sorted((yield from send(("HKEYS", chosen.key)))):
        if not (session_id := (yield from send(("HGET", chosen.key, member)))):
            continue
        handle = Handle(backend, session_id.decode(), owner=owner)
        if not (figures := (yield from _status_if_own(handle))).exists:
            yield from chosen.set(member, None)
            if (figures := (yield from _status_if_own(handle))).exists:  # Its first write came in between.
                yield from chosen.set(member, handle.id)
        found[member.decode(errors="surrogatepass")] = figures
    return found


def _status_if_own(handle: Handle) -> Op[Status]:
    try:
        return (yield from status(handle))
    except SessionNotFound:  # It has expired, and another has taken the id.
        return absent(handle)
