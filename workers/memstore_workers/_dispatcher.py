"""Turns due marks into RQ jobs. Every worker process runs one; they need no coordination."""

import time

from rq import Queue

from memstore import MemStore
from memstore._ops import hints
from memstore_workers._rq import enqueue

_CLAIM_SECONDS = 5  # After this, a session whose job never took its lock is dispatched again.
_SWEEP_EVERY = 5


class Dispatcher:
    def __init__(self, store: MemStore, queue: Queue) -> None:
        self._store, self._queue = store, queue
        self._sweep_cursor, self._sweep_at = 0, 0.0

    def dispatch(self, idle_threads: int) -> bool:
        """Enqueue no more than can start at once, so that a backlog waits in the due set, where
        each session stands once. Says whether any job is on its way to a thread."""
        backend, run = self._store._backend, self._store._driver.run
        if time.monotonic() >= self._sweep_at:
            self._sweep_at = time.monotonic() + _SWEEP_EVERY
            self._sweep_cursor = run(hints.sweep(backend, self._sweep_cursor))
        queued = self._queue.count
        ids = (
            run(hints.claim_due(backend, idle_threads - queued, _CLAIM_SECONDS))
            if idle_threads > queued
            else []
        )
        if ids:
            enqueue(self._queue, ids)
        return bool(queued or ids)
