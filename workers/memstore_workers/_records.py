"""Keeps jobs in RQ's registries, where `rq info` and rq-dashboard find them, for a time and up to a number.

RQ's tools do what a stored job says: they call its callbacks, post to its webhooks and unpickle its
fields. So a job that is kept is written anew from its session's id, and nothing else of it is read.
"""

import time
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from redis import ResponseError
from redis.client import Pipeline
from rq import Queue
from rq.executions import Execution
from rq.job import JOB_ID_PATTERN, Job, JobStatus
from rq.results import Result
from rq.utils import now, utcparse

from memstore._compaction.job import Report
from memstore_workers._rq import COMPACT, FAILED_TTL, FINISHED_TTL, Right, session_id_in

MOST_KEPT = 1000  # Of the finished jobs, and of the failed ones.
_ABANDONED_AFTER = 90  # Seconds without a heartbeat.
_BATCH = 1000


class Stored(NamedTuple):
    """All that is taken from a stored job."""

    id: str
    session_id: str | None
    """None if the job is not memstore's."""
    enqueued_at: datetime | None


class Records:
    def __init__(self, queue: Queue) -> None:
        self._queue, self._redis = queue, queue.connection
        self._right = Right("keep jobs in RQ's registries")

    def read(self, job_id: str) -> Stored | None:
        """None if it has expired, or was never a job."""
        try:
            data, enqueued = self._redis.hmget(Job.key_for(job_id), ["data", "enqueued_at"])
        except ResponseError as error:
            if "WRONGTYPE" not in str(error):
                raise
            return None
        enqueued_at = None
        with suppress(ValueError):
            enqueued_at = utcparse(enqueued.decode()) if isinstance(enqueued, bytes) else None
        return Stored(job_id, session_id_in(data), enqueued_at) if isinstance(data, bytes) else None

    def _rewritten(self, stored: Stored, pipeline: Pipeline) -> Job:
        job_id = stored.id if JOB_ID_PATTERN.fullmatch(stored.id) else None
        job = self._queue.create_job(COMPACT, (stored.session_id,), job_id=job_id, failure_ttl=FAILED_TTL)
        job.created_at = job.enqueued_at = stored.enqueued_at or now()
        pipeline.delete(Job.key_for(stored.id))
        job.save(pipeline)
        pipeline.expire(job.key, FAILED_TTL)
        return job

    def start(self, stored: Stored, worker: str) -> Execution | None:
        """None if jobs may not be kept, and then this one is deleted."""
        if self._right:
            with self._right.tried(), self._redis.pipeline() as pipeline:
                job = self._rewritten(stored, pipeline)
                job.prepare_for_execution(worker, pipeline)
                # It is not listed as the worker's current job: rq-dashboard would read that as a pickle,
                # and its page of workers would fail.
                execution = Execution.create(job, _ABANDONED_AFTER, pipeline)
                pipeline.expire(self._queue.started_job_registry.key, FAILED_TTL)
                pipeline.execute()
                return execution
        self._redis.delete(Job.key_for(stored.id))
        return None

    def beat(self, execution: Execution, pipeline: Pipeline) -> None:
        execution.heartbeat(self._queue.started_job_registry, _ABANDONED_AFTER, pipeline)

    def finish(self, execution: Execution, report: Report) -> None:
        with self._right.tried(), self._redis.pipeline() as pipeline:
            execution.delete(execution.job, pipeline)
            self._file(execution.job, report, pipeline)
            pipeline.execute()

    def _file(self, job: Job, report: Report, pipeline: Pipeline) -> None:
        job.ended_at, worker = now(), job.worker_name or ""
        if report.outcome == "failed":
            status, ttl, registry = JobStatus.FAILED, FAILED_TTL, self._queue.failed_job_registry.key
            Result.create_failure(job, ttl, report.reason, worker, pipeline)
        else:
            status, ttl, registry = JobStatus.FINISHED, FINISHED_TTL, self._queue.finished_job_registry.key
            Result.create(job, Result.Type.SUCCESSFUL, ttl, report.outcome, None, worker, pipeline)
        job.set_status(status, pipeline)
        job.save(pipeline)
        self._list(job.id, registry, ttl, pipeline)

    def _list(self, job_id: str, registry: str, ttl: int, pipeline: Pipeline) -> None:
        pipeline.expire(Job.key_for(job_id), ttl)
        pipeline.zadd(registry, {job_id: time.time() + ttl})
        pipeline.expire(registry, FAILED_TTL)

    def refuse(self, job_id: str) -> None:
        """It may be another program's, sent here by mistake, so it is kept as it is, as a failed job."""
        with self._redis.pipeline() as pipeline:
            pipeline.hset(Job.key_for(job_id), "status", JobStatus.FAILED.value)
            self._list(job_id, self._queue.failed_job_registry.key, FAILED_TTL, pipeline)
            pipeline.execute()

    def tidy(self) -> None:
        """Fail the jobs of dead workers, and drop the oldest jobs. It covers RQ's own workers' jobs too."""
        with self._right.tried():
            self._trim(self._queue.failed_job_registry.key)  # Under an older ACL too, for the refused jobs.
            if self._right:
                self._trim(self._queue.finished_job_registry.key)
                self._fail_abandoned()

    def _trim(self, registry: str) -> None:
        self._redis.zremrangebyscore(registry, 0, time.time())
        while (excess := self._redis.zcard(registry) - MOST_KEPT) > 0:
            with self._redis.pipeline() as pipeline:
                for member in self._members(registry, "+inf", min(excess, _BATCH)):
                    job_id = member.decode(errors="replace")
                    pipeline.zrem(registry, member)
                    pipeline.delete(Job.key_for(job_id))
                    if self._right:
                        pipeline.delete(Result.get_key(job_id))  # type: ignore[no-untyped-call]
                pipeline.execute()

    def _members(self, registry: str, up_to: float | str, most: int) -> list[bytes]:
        return self._redis.zrangebyscore(registry, "-inf", up_to, 0, most)  # type: ignore[return-value]

    def _fail_abandoned(self) -> None:
        registry = self._queue.started_job_registry.key
        for member in self._members(registry, time.time(), _BATCH):
            stored = self.read(member.decode(errors="replace").partition(":")[0])
            if stored and stored.session_id is None:
                continue
            if self._redis.zrem(registry, member) and stored:  # Only one process gets to remove it.
                with self._redis.pipeline() as pipeline:
                    lost = Report("failed", "its worker died; another job takes the session up")
                    self._file(self._rewritten(stored, pipeline), lost, pipeline)
                    pipeline.execute()
