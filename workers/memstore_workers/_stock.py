"""A job under one of RQ's own workers, which may fork or spawn a process for it, or run it in place."""

import logging
import math
from contextlib import suppress
from functools import cache, partial
from typing import Any

from redis import RedisError
from rq import Queue, Worker, get_current_job
from rq.job import Job
from rq.timeouts import JobTimeoutException
from rq.utils import now

from memstore import InvalidArgument, MemStore, MemStoreError, SummaryError
from memstore._admin.queue import dispatcher_key
from memstore._clients.base import settings_from
from memstore._forks import PerProcess
from memstore._internal import StoreAdmin
from memstore._logging import configure_logging, log, logger
from memstore.summarizers import SummaryRequest
from memstore.summarizers._resolve import resolve_summarizer
from memstore_workers._rq import DISPATCHED, Suspension
from memstore_workers._runner import Runner


def _from_environment() -> Runner:
    settings = settings_from({})
    if not logger.handlers:
        configure_logging(settings.log_level, settings.log_format, settings.log_file)
    try:
        summarizer = resolve_summarizer(None, settings)
    except (MemStoreError, JobTimeoutException):
        raise
    except Exception as error:  # It is from the user's own code, and may quote a secret.
        raise InvalidArgument(
            f"loading the summariser raised {type(error).__name__}; check MEMSTORE_SUMMARIZER"
        ) from None
    return Runner(StoreAdmin(MemStore()), summarizer)


_runners = PerProcess(lambda: cache(_from_environment))


def process_runner() -> Runner:
    return _runners.get()()


def run_job(session_id: str) -> str:
    job = get_current_job()
    runner = _runner_for(job)
    if job is None:
        report = runner.run(session_id, runner.summarize, lambda: False, lambda: False)
    else:
        suspended = Suspension(job.connection)
        summarize, others_wait = partial(_summarize, runner, job), partial(_others_wait, runner, job)
        report = runner.run(session_id, summarize, suspended, others_wait)
        if _time_used(job) >= 1:
            raise JobTimeoutException(_overdue(job))
    if report.outcome == "failed":
        raise MemStoreError(f"compacting {session_id!r} failed: {report.reason}")
    return report.outcome


def _runner_for(job: Job | None) -> Runner:
    """The worker's record tells dispatchers and `doctor` which pauses it shares, or why it cannot work."""
    try:
        runner = process_runner()
        prefix = runner.admin.settings.prefix
        if job and job.id.startswith(DISPATCHED) and job.origin != prefix:
            raise InvalidArgument(
                f"the job is from the store {job.origin!r}, and this worker's is {prefix!r}; "
                "give it the dispatcher's MEMSTORE_PREFIX"
            )
    except MemStoreError as error:
        log(logging.ERROR, "misconfigured", "this worker cannot compact", reason=str(error))
        _note(job, "", str(error))
        raise
    _note(job, runner.scope, "")
    return runner


def _note(job: Job | None, scope: str, trouble: str) -> None:
    if job and job.worker_name:
        fields = {"memstore_kind": "stock", "memstore_scope": scope, "memstore_trouble": trouble}
        with suppress(RedisError):
            job.connection.hset(Worker.redis_worker_namespace_prefix + job.worker_name, mapping=fields)  # type: ignore[arg-type]


def _time_used(job: Job) -> float:
    """As a share of the job's timeout."""
    timeout = float(job.timeout or Queue.DEFAULT_TIMEOUT)
    return (now() - (job.started_at or now())).total_seconds() / (timeout if timeout > 0 else math.inf)


def _overdue(job: Job) -> str:
    return f"RQ's job timeout of {job.timeout} s ran out"


def _summarize(runner: Runner, job: Job, request: SummaryRequest) -> Any:
    """RQ raises its timeout once, and the summariser or the SDK may take it for an error worth a retry."""
    if _time_used(job) < 1:
        try:
            return runner.summarize(request)
        except Exception:
            if _time_used(job) < 1:
                raise
    raise SummaryError(_overdue(job), permanent=True)


def _others_wait(runner: Runner, job: Job) -> bool:
    """A dispatcher keeps a job queued while any session is due. Without one, nobody would carry on."""
    if _time_used(job) >= 0.5:
        return True
    dispatched = job.connection.exists(dispatcher_key(runner.admin.settings.prefix))
    return bool(dispatched and Queue(job.origin, job.connection).count)
