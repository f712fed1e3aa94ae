"""An RQ worker that is one thread of many, and obeys nothing that is stored.

RQ's own loop does what a job's hash says: it imports the function and the callbacks, posts to
webhooks, and follows dependents, groups, retries and repeats. memstore needs none of that, as a session
stays due until its work is done. So a thread takes a session's id from a job, and runs a fixed function.
"""

import logging
import os
import socket
import threading
import time
from collections.abc import Callable
from typing import Any

from redis import Redis
from rq import Queue, SimpleWorker, worker_registration
from rq.executions import Execution
from rq.utils import now

from memstore._compaction.job import Report
from memstore._logging import log
from memstore_workers._records import Records, Stored
from memstore_workers._rq import COMPACT

_REPORT_EVERY = 10  # Seconds.
_LISTED_FOR = 90  # How long a thread that has fallen silent stays listed.


class ThreadWorker(SimpleWorker):
    """One thread's place in RQ's registry, where `rq info` and `memstore doctor` find it."""

    def __init__(
        self,
        queue: Queue,
        records: Records,
        scope: str,
        perform: Callable[[str], Report],
        on_refusal: Callable[[], None],
    ) -> None:
        super().__init__([queue], serializer="json", prepare_for_work=False)
        self.hostname, self.pid, self.birth_date = socket.gethostname(), os.getpid(), now()
        self._queue, self._records, self._scope = queue, records, scope
        self._perform, self._on_refusal = perform, on_refusal
        self.has_job = False
        self._running: Execution | None = None
        self._reported, self._report_at = "", 0.0
        self._reporting = threading.Lock()  # During a job, another thread reports for this one.

    def _set_connection(self, connection: Redis) -> Redis:
        """RQ would raise the client's timeout to minutes. No wait here is longer than a second."""
        return connection

    def rest(self, *, suspended: bool) -> None:
        self._report("suspended" if suspended else "idle")

    def serve_one(self) -> None:
        """Wait up to a second for a job, and run it."""
        self._report("idle")
        if not (popped := self.connection.blpop([self._queue.key], 1)):
            return
        self.has_job = True
        try:
            self._serve(popped[1].decode(errors="replace"))  # type: ignore[union-attr]
        finally:
            self.has_job = False

    def _serve(self, job_id: str) -> None:
        if (stored := self._records.read(job_id)) is None:
            return
        if stored.session_id is None:
            self._on_refusal()
            log(logging.WARNING, "job_refused", f"refused a job that is not {COMPACT}", job=stored.id[:64])
            self._records.refuse(stored.id)
        else:
            self._run(stored, stored.session_id)

    def _run(self, stored: Stored, session_id: str) -> None:
        self._report("busy")
        started, execution = time.monotonic(), self._records.start(stored, self.name)
        self._running = execution
        try:
            report = self._perform(session_id)
        finally:
            with self._reporting:
                self._running = None
        self.failed_job_count += report.outcome == "failed"
        self.successful_job_count += report.outcome != "failed"
        self.total_working_time += time.monotonic() - started
        if execution:
            self._records.finish(execution, report)
        self._report("idle")

    def beat_if_busy(self) -> None:
        self._report(None)

    def _report(self, state: str | None) -> None:
        """The whole record each time, so that it comes back after a wipe."""
        with self._reporting:
            if state is None and self._reported != "busy":
                return
            if state in (None, self._reported) and time.monotonic() < self._report_at:
                return
            self._reported, self.last_heartbeat = state or self._reported, now()
            own: dict[Any, Any] = {
                "state": self._reported,
                "successful_job_count": self.successful_job_count,
                "failed_job_count": self.failed_job_count,
                "total_working_time": self.total_working_time,
                "memstore_kind": "thread",
                "memstore_scope": self._scope,
            }
            self._report_at = 0
            with self.connection.pipeline() as pipeline:
                pipeline.hset(self.key, mapping=self.serialize() | own)
                pipeline.expire(self.key, _LISTED_FOR)
                worker_registration.register(self, pipeline)
                if self._running:
                    self._records.beat(self._running, pipeline)
                pipeline.execute()
            self._report_at = time.monotonic() + _REPORT_EVERY
