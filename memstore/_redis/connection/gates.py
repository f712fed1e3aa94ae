"""Lets a burst of calls wait, in order, for one of a few connections."""

import threading
from collections import OrderedDict
from types import TracebackType
from typing import Self

from redis.exceptions import TimeoutError as RedisTimeoutError

from memstore._redis.connection.bells import Bell


class Gate:
    """Admits `size` callers at a time to one server.

    The wait has no limit while the server answers. When it stops answering, those in line fail with the
    caller who found that out, and do not each wait for a timeout of their own.
    """

    def __init__(self, size: int) -> None:
        self._size = size
        self._lock = threading.RLock()  # A signal handler may call the store.
        self._inside: set[Place] = set()
        self._line: OrderedDict[Place, None] = OrderedDict()
        self._timeout: str | None = None
        """What the last call said, if it timed out."""

    def admits(self, place: "Place", patient: bool) -> bool:
        """If not, the place is in line, and is rung when its caller may go in or has failed."""
        with self._lock:
            if self._timeout and self._inside and not patient:
                raise RedisTimeoutError(self._timeout)
            if len(self._inside) < self._size:
                self._inside.add(place)
                return True
            self._line[place] = None
            self._line.move_to_end(place, last=not place.first)
            return False

    def leave(self, place: "Place", error: BaseException | None) -> None:
        with self._lock:
            if place not in self._inside:
                self._line.pop(place, None)
                return
            self._inside.remove(place)
            if error is None:
                self._timeout = None
            elif isinstance(error, RedisTimeoutError):
                self._timeout = str(error)
                while self._line:
                    waiting, _ = self._line.popitem(last=False)
                    waiting.timeout = self._timeout
                    waiting.ring()
            elif isinstance(error, Exception):  # A call that was cancelled shows nothing.
                self._timeout = None
            if self._line:
                following, _ = self._line.popitem(last=False)
                self._inside.add(following)
                following.ring()


class Place(Bell):
    """One caller's place at a gate, given up when its block ends."""

    __slots__ = ("first", "gate", "timeout")

    def __init__(self, gate: Gate, first: bool = False) -> None:
        self.gate, self.first, self._rung, self._wake = gate, first, False, None
        self.timeout: str | None = None

    def go_in(self, patient: bool = True) -> None:
        if not self.gate.admits(self, patient):
            self.wait()
            self._check()

    async def go_in_async(self, patient: bool = True) -> None:
        if not self.gate.admits(self, patient):
            await self.wait_async()
            self._check()

    def _check(self) -> None:
        if self.timeout:
            raise RedisTimeoutError(self.timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.gate.leave(self, error)
