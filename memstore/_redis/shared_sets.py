"""On a sharded Redis, changes the two shared sets and the owner's list after a session's script.

See `include/shared_sets.lua` and `include/owner.lua`.
"""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from memstore._errors import IncompatibleData, MemStoreError, NotReplicated
from memstore._forks import PerProcess
from memstore._logging import log
from memstore._redis.effects import Command, Keep, Locate, Op
from memstore._redis.keys import OwnerKeys, shared_key

_RETRY_SECONDS = 1
_LEFT_ALONE_FOR = 6  # Seconds after a try. The retries end with their event loop, and then a write tries.
_MOST_OWED, _MENDED_BY_A_WRITE = 10_000, 16


@dataclass
class _Outage:
    until: float = 0
    sessions: set[str] = field(default_factory=set)


class SharedSets:
    """The session's own write has succeeded, so no failure here is raised, and none holds up later writes.

    While a set cannot be written, the sessions that it has missed are noted, and put right in the
    background once it is back. What that misses is left to the workers' sweep.
    """

    def __init__(
        self,
        send: Callable[[Command], Op[object]],
        mend: Callable[[str, bool], Op[object]],
        tell_owner: Callable[[str, str, str], Op[object]],
    ) -> None:
        self._send, self._mend, self._tell_owner = send, mend, tell_owner
        self._outages: PerProcess[dict[bytes, _Outage]] = PerProcess(dict)
        """By the set's key. The owners' lists on one server share one."""

    def apply(self, changes: list[list[bytes]], prefix: str, session: str) -> Op[None]:
        may_have_overwritten = False
        for command, name, *rest in changes:
            if command in (b"OWNER", b"GONE"):
                key = OwnerKeys(prefix, name.decode())["sessions"]
                place = b"owners " + (yield Locate([key]))[0].encode()
                change = self._tell_owner(name.decode(), session, rest[0].decode())
            else:
                place = key = shared_key(prefix, name.decode())
                change = self._send((command.decode(), key, *rest))
            outage = self._outages.get().get(place)
            if outage and time.monotonic() < outage.until:
                if len(outage.sessions) < _MOST_OWED:
                    outage.sessions.add(session)
                continue
            try:
                yield from change
            except MemStoreError as error:
                yield from self._failed(place, key, session, error)
                continue
            may_have_overwritten |= place == key and (
                command == b"ZREM" or rest[0] not in (b"NX", b"LT", b"GT")
            )
            if outage:
                yield from self._mend_owed(place, _MENDED_BY_A_WRITE)
        if may_have_overwritten:  # Another writer's change may have landed between the script and ours.
            yield from self._try_to_mend(session, restoring=True)

    def _failed(self, place: bytes, key: bytes, session: str, error: MemStoreError) -> Op[None]:
        if place not in (outages := self._outages.get()):
            reason = str(error).partition(";")[0]
            log(
                logging.WARNING,
                "hint_failed",
                "could not update a shared set",
                session=session,
                reason=reason,
            )
        if isinstance(error, IncompatibleData | NotReplicated):  # Waiting does not mend that.
            return
        outage = outages.setdefault(place, _Outage())
        outage.sessions.add(session)
        was_known, outage.until = time.monotonic() < outage.until, time.monotonic() + _LEFT_ALONE_FOR
        if not was_known:
            yield Keep(partial(self._catch_up, place, key, outage), _RETRY_SECONDS, key, is_lease=False)

    def _catch_up(self, place: bytes, key: bytes, outage: _Outage) -> Op[bool]:
        outage.until = time.monotonic() + _LEFT_ALONE_FOR
        yield from self._send(("TYPE", key))
        outage.until = 0
        yield from self._mend_owed(place, _MOST_OWED)
        return False

    def _mend_owed(self, place: bytes, most: int) -> Op[None]:
        outages = self._outages.get()
        if (
            outage := outages.pop(place, None)
        ) is None:  # Mending changes the sets too, and must not recurse.
            return
        try:
            for session in list(outage.sessions)[:most]:
                is_mended = yield from self._try_to_mend(session, restoring=False)
                outage.sessions.discard(session)
                if not is_mended and most < _MOST_OWED:
                    break
        finally:
            if outage.sessions:
                outages.setdefault(place, _Outage()).sessions |= outage.sessions

    def _try_to_mend(self, session: str, *, restoring: bool) -> Op[bool]:
        try:
            yield from self._mend(session, restoring)
        except MemStoreError:
            return False
        return True
