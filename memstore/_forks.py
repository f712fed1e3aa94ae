"""State that a forked process must not share with its parent.

Prefork servers fork in C, where `os.register_at_fork` never fires, so the pid is checked at each use.
A copy that keeps its pid, such as a VM's snapshot, also keeps its threads, so its locks are sound.
"""

import os
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")

_forks: list[None] = []
os.register_at_fork(after_in_child=lambda: _forks.append(None))


def process_id() -> int:
    """The pid, and the forks that Python has seen, since a process can get the pid of an ancestor."""
    return os.getpid() + (len(_forks) << 32)


class _Held(Generic[T]):
    def __init__(self, value: T, inherited: "_Held[T] | None") -> None:
        self.process, self.value = process_id(), value
        # Kept and never used. Closing an asyncio socket would unregister it from the selector that the
        # parent still shares.
        self.inherited = inherited
        self.successors: dict[int, _Held[T]] = {}


class PerProcess(Generic[T]):
    """Holds a value with locks, threads or sockets in it, and makes a new one in each process."""

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self._held = _Held(make(), None)

    def get(self) -> T:
        held = self._held
        if held.process != (own := process_id()):
            held = self._held = held.successors.setdefault(
                own, _Held(self._make(), held)
            )  # One for all threads.
        return held.value
