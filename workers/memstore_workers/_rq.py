"""RQ, adapted to run many workers as threads of one process, and to obey nothing that is stored.

RQ's own loop does what a job's hash says: it imports the function and the callbacks, posts to
webhooks, and follows dependents, groups, retries and repeats. Its clean-up does the same for every job
that a registry names. memstore needs none of that, as a session stays due until its work is done. So a
thread reads one field of a job, takes a session id from it, and runs a function that is fixed here.
"""

import json
import logging
import os
import socket
import threading
import time
import zlib
from collections.abc import Callable

from redis import Redis, ResponseError
from rq import Queue, SimpleWorker, worker_registration
from rq.job import Job, JobStatus
from rq.utils import now

from memstore._logs import log
from memstore_workers import jobs

_REPORT_EVERY = 10  # Seconds, while idle.
_IDLE_TTL, _BUSY_TTL = 90, 480  # How long a thread that has fallen silent stays listed.
_JOB_TTL = 3600
_REFUSED_TTL = 86_400
_LARGEST_JOB = 8192  # Bytes. Enough for the longest id, escaped.


def open_queue(connection: Redis, prefix: str) -> Queue:
    queue = Queue(prefix, connection, serializer="json")
    queue.redis_server_version = (7, 0, 0)  # The least that memstore runs on. Asking would need INFO.
    return queue


def enqueue(queue: Queue, session_ids: list[str]) -> None:
    """Jobs get no unique id and leave no result: the due mark and the lock are what count."""
    queue.enqueue_many(
        [
            Queue.prepare_data(jobs.COMPACT, (session_id,), timeout=-1, result_ttl=0, ttl=_JOB_TTL)
            for session_id in session_ids
        ]
    )


def forget_dead_threads(queue: Queue) -> None:
    worker_registration.clean_worker_registry(queue)


def _session_id_in(data: bytes) -> str | None:
    """None unless this is exactly a call of memstore's job with one id."""
    try:
        match json.loads(zlib.decompressobj().decompress(data, _LARGEST_JOB)):
            case [jobs.COMPACT, None, [str(session_id)], dict(options)] if not options:
                return session_id
    except (zlib.error, ValueError, RecursionError):
        pass
    return None


class ThreadWorker(SimpleWorker):
    """One thread's place in RQ's registry, where `rq info` and `memstore doctor` find it."""

    def __init__(
        self, queue: Queue, perform: Callable[[str], object], on_refusal: Callable[[], None]
    ) -> None:
        super().__init__([queue], serializer="json", prepare_for_work=False)
        self.hostname, self.pid, self.birth_date = socket.gethostname(), os.getpid(), now()
        self._queue, self._perform, self._on_refusal = queue, perform, on_refusal
        self._report_at = 0.0

    def _set_connection(self, connection: Redis) -> Redis:
        """RQ would raise the client's timeout to minutes. No wait here is longer than a second."""
        return connection

    def serve(self, closing: threading.Event) -> None:
        """Run jobs until `closing` is set. After an error from Redis it can be called again."""
        self._report_at = 0.0
        while not closing.is_set():
            if time.monotonic() >= self._report_at:
                self._report("idle", _IDLE_TTL)
            if (session_id := self._take()) is not None:
                self._report("busy", _BUSY_TTL)
                self._perform(session_id)
                self._report("idle", _IDLE_TTL)
        self.register_death()  # type: ignore[no-untyped-call]

    def _report(self, state: str, ttl: int) -> None:
        """The whole record each time, so that it comes back after a wipe or a long job."""
        self.last_heartbeat, self._report_at = now(), time.monotonic() + _REPORT_EVERY
        with self.connection.pipeline() as pipeline:
            pipeline.hset(self.key, mapping=self.serialize() | {"state": state})
            pipeline.expire(self.key, ttl)
            worker_registration.register(self, pipeline)
            pipeline.execute()

    def _take(self) -> str | None:
        """Wait up to a second for a job, and give its session's id."""
        if not (popped := self.connection.blpop([self._queue.key], 1)):
            return None
        job_id = popped[1].decode(errors="replace")  # type: ignore[union-attr]
        key = Job.key_for(job_id)
        try:
            data = self.connection.hget(key, "data")
        except ResponseError as error:
            if "WRONGTYPE" not in str(error):
                raise
            data = None
        if not isinstance(data, bytes):  # It expired, or was never a job.
            return None
        if (session_id := _session_id_in(data)) is None:
            self._refuse(job_id, key)
        else:
            self.connection.delete(key)
        return session_id

    def _refuse(self, job_id: str, key: str) -> None:
        """It may be another program's, sent here by mistake, so it is kept for a day as a failed job."""
        self._on_refusal()
        log(logging.WARNING, "job_refused", f"refused a job that is not {jobs.COMPACT}", job=job_id[:64])
        failed, at = self._queue.failed_job_registry.key, time.time()
        with self.connection.pipeline() as pipeline:
            pipeline.hset(key, "status", JobStatus.FAILED.value)
            pipeline.expire(key, _REFUSED_TTL)
            pipeline.zadd(failed, {job_id: at + _REFUSED_TTL})
            pipeline.zremrangebyscore(failed, 0, at)
            pipeline.expire(failed, _REFUSED_TTL)
            pipeline.execute()
