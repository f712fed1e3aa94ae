"""Turns due marks into RQ jobs. Every worker process runs one; they need no coordination."""

from rq import Queue

from memstore import MemStore
from memstore._ops import hints
from memstore_workers._rq import enqueue

_CLAIM_SECONDS = 5  # After this, a session whose job never took its lock is dispatched again.


def dispatch(store: MemStore, queue: Queue, idle_threads: int) -> int:
    """Enqueue no more than can start at once, so that a backlog waits in the due set, where each
    session stands once. Says how many jobs are on their way to a thread."""
    queued = queue.count
    if idle_threads <= queued:
        return queued
    ids = store._driver.run(hints.claim_due(store._backend, idle_threads - queued, _CLAIM_SECONDS))
    if ids:
        enqueue(queue, ids)
    return queued + len(ids)
