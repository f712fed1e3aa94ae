"""Paces the sweep that restores lost due marks, and shares it among the workers.

One worker at a time sweeps, for a tenth of the time, from where the last one stopped. So the load on
Redis does not grow with the workers, and a pass does not start over when one restarts. Behind
a backlog it sweeps for a hundredth of the time, as more marks would only wait.
"""

import time

from rq import Queue, worker_registration

from memstore._internal import StoreAdmin

_SLICE_SECONDS = 0.1
_REST_PER_WORK, _REST_PER_WORK_IF_BEHIND = 9, 99
_REST_AFTER_PASS = 5
_LONGEST_REST = 10  # Seconds. Also how long a worker that dies in a slice holds the others up.


class Sweeper:
    def __init__(self, admin: StoreAdmin, queue: Queue) -> None:
        self._admin, self._queue = admin, queue
        self._rest_key, self._cursor_key = f"{queue.key}:sweep:rest", f"{queue.key}:sweep:cursor"

    def sweep_if_rested(self, *, behind: bool = False) -> None:
        if self._queue.connection.set(self._rest_key, 1, nx=True, ex=_LONGEST_REST):
            self.sweep(behind=behind)

    def sweep(self, *, behind: bool = False) -> None:
        """One slice of the pass."""
        redis, started = self._queue.connection, time.monotonic()
        stored = redis.get(self._cursor_key)
        cursor = int(stored) if stored and stored.isdigit() else 0
        while True:
            cursor = self._admin.sweep(cursor)
            if not cursor or behind or time.monotonic() - started >= _SLICE_SECONDS:
                break
        rest = (time.monotonic() - started) * (_REST_PER_WORK_IF_BEHIND if behind else _REST_PER_WORK)
        if not cursor:
            rest = max(rest, _REST_AFTER_PASS)
            worker_registration.clean_worker_registry(self._queue)
        redis.set(self._cursor_key, cursor, ex=86_400)
        redis.set(self._rest_key, 1, px=round(min(rest, _LONGEST_REST) * 1000))
