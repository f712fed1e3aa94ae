"""State that a forked process must not share with its parent.

Prefork servers fork in C, where `os.register_at_fork` never fires, so the pid is checked at each use.
A copy that keeps its pid, such as a VM's snapshot, also keeps its threads, so its locks are sound.
"""

import os
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class PerProcess(Generic[T]):
    """Holds a value with locks, threads or sockets in it, and makes a new one in each process."""

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self._current = (os.getpid(), make())
        # A parent's value is kept and never used. Closing an asyncio socket would unregister it from
        # the selector that the parent still shares.
        self._values = dict([self._current])

    def get(self) -> T:
        pid, value = self._current
        if pid != (own := os.getpid()):
            value = self._values.setdefault(own, self._make())  # Racing threads get the same one.
            self._current = own, value
        return value
