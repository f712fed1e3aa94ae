"""On a sharded Redis, changes the two shared sets after a session's script: see `include/hints.lua`."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from memstore._errors import IncompatibleData, MemStoreError
from memstore._logs import log
from memstore._store.effects import Command, Keep, Op

_RETRY_SECONDS = 1
_FORGET_AFTER = 30  # Seconds without a retry, as when the event loop that made them has ended.
_MOST_OWED = 10_000


@dataclass
class _Outage:
    tried_at: float = field(default_factory=time.monotonic)
    sessions: set[str] = field(default_factory=set)


class Hints:
    """The session's own write has succeeded, so no failure here is raised, and none holds up later writes.

    While a set cannot be written, the sessions that it has missed are noted, and put right in the
    background once it is back. What that misses is left to the workers' sweep.
    """

    def __init__(self, send: Callable[[Command], Op[object]], mend: Callable[[str, bool], Op[object]]):
        self._send, self._mend = send, mend
        self._outages: dict[bytes, _Outage] = {}

    def apply(self, hints: list[list[bytes]], key_of: Callable[[str], bytes], session: str) -> Op[None]:
        may_have_overwritten = False
        for command, name, *rest in hints:
            key = key_of(name.decode())
            outage = self._outages.get(key)
            if outage and time.monotonic() - outage.tried_at < _FORGET_AFTER:
                if len(outage.sessions) < _MOST_OWED:
                    outage.sessions.add(session)
                continue
            try:
                yield from self._send((command.decode(), key, *rest))
            except MemStoreError as error:
                yield from self._failed(key, session, error)
            else:
                may_have_overwritten |= command == b"ZREM" or rest[0] not in (b"NX", b"LT", b"GT")
        if may_have_overwritten:  # Another writer's hint may have landed between the script and ours.
            yield from self._try_to_mend(session, restoring=True)

    def _failed(self, key: bytes, session: str, error: MemStoreError) -> Op[None]:
        if key not in self._outages:
            reason = str(error).partition(";")[0]
            log(
                logging.WARNING,
                "hint_failed",
                "could not update a shared set",
                session=session,
                reason=reason,
            )
        if isinstance(error, IncompatibleData):  # Waiting does not mend that.
            return
        outage = self._outages.get(key)
        if outage is None or time.monotonic() - outage.tried_at >= _FORGET_AFTER:
            outage = self._outages[key] = _Outage(sessions=outage.sessions if outage else set())
            yield Keep(partial(self._catch_up, key, outage), _RETRY_SECONDS, key)
        outage.sessions.add(session)

    def _catch_up(self, key: bytes, outage: _Outage) -> Op[bool]:
        outage.tried_at = time.monotonic()
        yield from self._send(("TYPE", key))
        if self._outages.get(key) is outage:
            self._outages.pop(key, None)
        for session in list(outage.sessions):
            yield from self._try_to_mend(session, restoring=False)
        return False

    def _try_to_mend(self, session: str, *, restoring: bool) -> Op[None]:
        try:
            yield from self._mend(session, restoring)
        except MemStoreError:
            return
