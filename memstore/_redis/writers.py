"""What a store remembers of the sessions that it has used lately: its writers, and how far it has seen."""

import binascii
import os
import time

from memstore._storage.sealing import DataKey

_MOST_SESSIONS = 8192
_SECONDS = 600
_URL_SAFE = bytes.maketrans(b"+/", b"-_")
_newest = [("", 0)] * 1024


def note_version(session: str, version: int) -> None:
    """Keeps the newest that any store of this process has seen, until another session takes its place."""
    slot = hash(session) % len(_newest)
    if _newest[slot][0] != session or abs(version) > abs(_newest[slot][1]):
        _newest[slot] = session, version


def is_newest(session: str, version: int) -> bool:
    return _newest[hash(session) % len(_newest)] == (session, version)


def has_seen_after(session: str, version: int) -> bool:
    """`version` is 0 for one that is absent."""
    known, newest = _newest[hash(session) % len(_newest)]
    return known == session and abs(newest) > version and (newest > 0 or version > 0)


def new_nonce() -> str:
    """Fresh from the kernel each time. A counter or a seeded generator would be copied with the process."""
    return binascii.b2a_base64(os.urandom(6), newline=False).translate(_URL_SAFE).decode()


class Writer:
    """Makes one write at a time safe to send again.

    An operation's id is the writer's id and a nonce. The session keeps each writer's last nonce and
    answer, so a repeat gets the same answer and writes nothing. It takes a new operation only if that names
    the last one. So it drops an old command that arrives late, and turns away a copy of the writer in
    another process, which then starts afresh.
    """

    __slots__ = ("id", "last")

    def __init__(self) -> None:
        self.start_afresh()

    def start_afresh(self) -> None:
        self.id = new_nonce()
        self.last: str | None = None


class Trail:
    """One session's idle writers, and the newest version of it that any call has written or read."""

    __slots__ = ("data_key", "idle_writers", "version")

    def __init__(self) -> None:
        self.idle_writers: list[Writer] = []
        self.data_key: DataKey | None = None
        self.version: int | None = None
        """Microseconds by Redis's clock. If negative, the time at which the session was seen to be absent."""

    def take_writer(self) -> Writer:
        try:
            return self.idle_writers.pop()
        except IndexError:
            return Writer()

    def saw(self, version: int) -> None:
        if abs(version) > abs(self.version or 0):
            self.version = version


class Trails:
    """Keeps at least the trails of the last ten minutes, up to a limit. It has no lock for a fork to copy."""

    def __init__(self) -> None:
        self._young: dict[str, Trail] = {}
        self._old: dict[str, Trail] = {}
        self._since = time.monotonic()

    def of(self, session: str) -> Trail:
        if trail := self._young.get(session):
            return trail
        now = time.monotonic()
        trail = self._old.get(session) or Trail()
        if len(self._young) >= _MOST_SESSIONS or now - self._since > _SECONDS:
            self._old, self._young, self._since = self._young, {}, now
        return self._young.setdefault(session, trail)
