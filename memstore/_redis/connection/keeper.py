"""Renews a blocking store's leases in the background."""

import heapq
import itertools
import threading
import time
from collections.abc import Callable

from memstore._redis.effects import Keep, Op

_MOST_THREADS = 8


class Kept:
    """A `Keep`, until it is stopped. Stopping takes no lock, so it is safe in a forked child."""

    def __init__(self, keep: Keep) -> None:
        self.keep: Keep | None = keep

    def stop(self) -> None:
        self.keep = None


class Keeper:
    """Serves one server, with a thread that lives while there is work, and more if that one falls behind.

    `keeper_of` gives the keeper for some work, which on a Cluster can change.
    """

    def __init__(self, run: Callable[[Op[bool]], bool], keeper_of: Callable[[Keep], "Keeper"]) -> None:
        self._run, self._keeper_of = run, keeper_of
        self._changed = threading.Condition()
        self._due: list[tuple[float, int, Kept]] = []
        self._order = itertools.count()
        self._threads = self._sleeping = 0

    def add(self, kept: Kept, seconds: float) -> None:
        with self._changed:
            heapq.heappush(self._due, (time.monotonic() + seconds, next(self._order), kept))
            if not self._threads:
                self._start()
            elif self._due[0][2] is kept:
                self._changed.notify()

    def _start(self) -> None:
        threading.Thread(target=self._keep, name="memstore-leases", daemon=True).start()
        self._threads += 1

    def _keep(self) -> None:
        while kept := self._next_due():
            if not (keep := kept.keep):
                continue
            try:
                seconds = keep.interval if self._run(keep.renew()) else None
            except Exception:  # The thread has other leases to keep.
                seconds = keep.after_a_failure
            if seconds is not None:
                self._keeper_of(keep).add(kept, seconds)

    def _next_due(self) -> Kept | None:
        with self._changed:
            while self._due:
                at, _, kept = self._due[0]
                if kept.keep is None:
                    heapq.heappop(self._due)
                elif (left := at - time.monotonic()) <= 0:
                    heapq.heappop(self._due)
                    self._hand_over()
                    return kept
                elif self._sleeping:
                    break
                else:
                    self._sleeping += 1
                    self._changed.wait(left)
                    self._sleeping -= 1
            self._threads -= 1
            return None

    def _hand_over(self) -> None:
        """This thread is about to be busy, so another takes what is due as well."""
        if self._due and self._due[0][0] <= time.monotonic() and self._threads < _MOST_THREADS:
            self._start()
