"""RQ, adapted to run many workers as threads of one process."""

import threading
from collections.abc import Callable
from typing import Any

from redis import Redis
from rq import Queue, SimpleWorker
from rq.exceptions import DequeueTimeout
from rq.job import Job
from rq.timeouts import BaseDeathPenalty

from memstore import MemStoreError
from memstore_workers import jobs

_HEARTBEAT_EVERY = 10  # Idle slices of a second.


class _NoTimeLimit(BaseDeathPenalty):
    """A thread cannot be interrupted on a socket, so the summariser has its own time limit."""

    def setup_death_penalty(self) -> None:
        pass

    def cancel_death_penalty(self) -> None:
        pass


class CompactionJob(Job):
    """Runs memstore's own function and nothing else, whatever was put on the queue."""

    def restore(self, raw_data: Any) -> Any:
        hooks = (b"success_callback", b"failure_callback", b"stopped_callback", b"webhooks")
        return super().restore(
            {name: value for name, value in raw_data.items() if not name.startswith(hooks)}
        )

    @property
    def func(self) -> Any:
        if self.func_name != jobs.COMPACT or self.instance is not None:
            raise MemStoreError(f"a memstore worker runs only {jobs.COMPACT}")
        return jobs.compact


def open_queue(connection: Redis, prefix: str) -> Queue:
    return Queue(
        prefix, connection, job_class=CompactionJob, serializer="json", death_penalty_class=_NoTimeLimit
    )


def enqueue(queue: Queue, session_ids: list[str]) -> None:
    """Jobs get no unique id and leave no result: the due mark and the lock are what count."""
    options: dict[str, Any] = {"timeout": -1, "result_ttl": 0, "failure_ttl": 3600}
    queue.enqueue_many(
        [Queue.prepare_data(jobs.COMPACT, (session_id,), **options) for session_id in session_ids]
    )


class ThreadWorker(SimpleWorker):
    death_penalty_class = _NoTimeLimit

    def __init__(self, queue: Queue, closing: threading.Event, on_busy: Callable[[int], None]) -> None:
        super().__init__([queue], job_class=CompactionJob, serializer="json", worker_ttl=30)
        self._closing, self._on_busy = closing, on_busy

    def _install_signal_handlers(self) -> None:
        """Signals belong to the main thread."""

    def subscribe(self) -> None:
        """RQ's command thread would double the threads, and can hold up the exit for a minute."""

    def procline(self, message: str) -> None:
        """The process keeps its own name."""

    def dequeue_job_and_maintain_ttl(
        self, timeout: int | None, max_idle_time: int | None = None
    ) -> tuple[Job, Queue] | None:
        """Wait in slices of a second, so that closing is noticed."""
        while not self._closing.is_set():
            self.heartbeat()
            if self.should_run_maintenance_tasks:
                self.run_maintenance_tasks()  # type: ignore[no-untyped-call]
            for _ in range(_HEARTBEAT_EVERY):
                try:
                    found = Queue.dequeue_any(
                        self.queues, 1, self.connection, CompactionJob, "json", _NoTimeLimit
                    )
                except DequeueTimeout:
                    found = None
                if found or self._closing.is_set():
                    return found
        return None

    def execute_job(self, job: Job, queue: Queue) -> None:
        self._on_busy(1)
        try:
            super().execute_job(job, queue)
        finally:
            self._on_busy(-1)
