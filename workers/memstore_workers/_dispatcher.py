"""`memstore dispatch`: feeds RQ's own workers, and runs no job itself."""

from collections import Counter
from typing import Unpack

from memstore import MemStore
from memstore._admin.queue import Listed
from memstore._internal import StoreAdmin
from memstore._redis.scripts import Pause
from memstore._types import ServiceSettings
from memstore_workers._service import Service

_MOST_IN_A_BURST = 1000
_RETRY_MISCONFIGURED_AFTER = 60  # Seconds.


class Dispatcher(Service):
    """Enqueues a job for each session that comes due. This is what `memstore dispatch` runs.

    It needs no model, and keeps about one job queued for each idle `rq worker`. A burst enqueues all that
    is due, up to 1,000 jobs, for workers that start later. The settings are those of `MemStore`.
    """

    _name = "dispatcher"

    def __init__(self, redis_url: str | None = None, **settings: Unpack[ServiceSettings]) -> None:
        super().__init__(redis_url, settings)
        self._queue_admin = StoreAdmin(MemStore(self._queue.connection, **settings))

    def _round(self, burst: bool) -> bool:
        listed = self._queue_admin.read_queue().workers
        workers = [worker for worker in listed if worker.stock]  # `memstore worker` feeds itself.
        self._metrics.threads.set(len(workers))
        self._metrics.busy.set(sum(worker.state == "busy" for worker in workers))
        if not self._watch.suspended:
            self._top_up(_MOST_IN_A_BURST if burst else _room(workers, self._watch.pauses))
        self._jobs = self._enqueued
        return True


def _room(workers: list[Listed], pauses: dict[str, Pause]) -> int:
    """The jobs that could start now. With every worker busy it is one, which has a long job give way."""
    usable = [w for w in workers if not w.trouble or w.silent_seconds > _RETRY_MISCONFIGURED_AFTER]
    idle = Counter(worker.scope for worker in usable if worker.state == "idle")
    room = sum(min(count, pauses[scope].calls) if scope in pauses else count for scope, count in idle.items())
    can_work = any(worker.scope not in pauses or pauses[worker.scope].calls for worker in usable)
    return max(room, int(can_work or not workers))
