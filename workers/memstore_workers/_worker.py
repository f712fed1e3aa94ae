"""`memstore worker`: a dispatcher with its own RQ workers, in threads, as summaries wait on the network."""

import logging
import threading
import time
from contextlib import suppress
from functools import partial
from typing import Any, Unpack

from memstore import MemStoreError
from memstore._clients.base import settings_from
from memstore._compaction.guards import as_reply
from memstore._compaction.job import Report
from memstore._logging import log
from memstore._types import ServiceSettings
from memstore.summarizers import Summarizer, SummaryReply, SummaryRequest
from memstore.summarizers._resolve import resolve_summarizer
from memstore_workers._runner import Runner
from memstore_workers._service import Service
from memstore_workers._thread import ThreadWorker

_RESTING_POLL_SECONDS = 0.25
_BURST_PATIENCE = 15  # Seconds of shared pauses, with no summary between them, that a burst waits out.


class Worker(Service):
    """Compacts sessions as they come due. This is what `memstore worker` runs.

    `summarizer` is as for `Session.compact`, so it can hold a ready-made client. It is called from
    `concurrency` threads at once. The other settings are those of `MemStore`.
    """

    _name = "worker"

    def __init__(
        self,
        redis_url: str | None = None,
        *,
        summarizer: str | Summarizer | None = None,
        **settings: Unpack[ServiceSettings],
    ) -> None:
        summarizer = resolve_summarizer(summarizer, settings_from(settings))
        super().__init__(redis_url, settings)
        self._runner = Runner(self._admin, summarizer)
        self._threads: list[ThreadWorker] = []
        self._taking = threading.Event()  # While it is clear, jobs are left to workers that can run them.
        self._busy, self._busy_lock = 0, threading.Lock()
        self._quiet_rounds = 0
        self._paused_since: float | None = None
        self._metrics.threads.set(self._settings.concurrency)
        self._metrics.busy.set_function(lambda: self._busy)

    def _begin(self) -> dict[str, Any]:
        for number in range(self._settings.concurrency):
            scope, on_refusal = self._runner.scope, self._metrics.refused.inc
            self._threads.append(ThreadWorker(self._queue, self._records, scope, self._perform, on_refusal))
            self._start(partial(self._work, self._threads[-1]), f"memstore-job-{number}")
        return {"concurrency": self._settings.concurrency}

    def _beat(self) -> None:
        for thread in self._threads:
            thread.beat_if_busy()

    def _round(self, burst: bool) -> bool:
        busy, pause = self._busy, self._watch.pauses.get(self._runner.scope)
        room = self._settings.concurrency - busy
        if self._watch.suspended or (pause and not pause.calls):
            self._taking.clear()
            return not busy and (pause is None or not self._waits_out(pause.seconds_left))
        self._taking.set()
        queued = self._top_up(min(room, pause.calls) if pause else room)
        # A job that has just left the queue may not have reached its thread, so look twice.
        is_quiet = not (busy or queued or any(thread.has_job for thread in self._threads))
        self._quiet_rounds = self._quiet_rounds + 1 if is_quiet else 0
        return self._quiet_rounds > 2

    def _waits_out(self, seconds: float) -> bool:
        self._paused_since = since = self._paused_since or time.monotonic()
        is_short = time.monotonic() - since + seconds <= _BURST_PATIENCE
        return is_short and not self._watch.suspended and self._are_any_due()

    def _work(self, thread: ThreadWorker) -> None:
        def step() -> None:
            if self._taking.wait(_RESTING_POLL_SECONDS):
                thread.serve_one()
            else:
                thread.rest(suspended=self._watch.suspended)

        while not self._closing.is_set():
            if not self._trying("queue_failed", "cannot use the queue", step):
                self._closing.wait(1)
        self._trying("queue_failed", "cannot use the queue", thread.register_death)

    def _perform(self, session_id: str) -> Report:
        started = time.monotonic()
        with self._busy_lock:
            self._busy += 1
        try:
            report = self._runner.run(session_id, self._summarize, self._must_stop, self._others_wait)
        except BaseException as error:  # The job has seen to its session's pause. The thread must live on.
            report = Report("failed", f"unexpected {type(error).__name__}")
            log(logging.ERROR, "job_crashed", "a job crashed", session=session_id, reason=report.reason)
        with self._busy_lock:
            self._busy -= 1
            self._jobs += 1
        self._wake.set()
        self._metrics.compactions.labels(report.outcome).inc()
        if report.outcome == "compacted":
            self._paused_since = None
            self._metrics.compaction_seconds.observe(time.monotonic() - started)
        return report

    def _must_stop(self) -> bool:
        return self._health.stopping or self._is_suspended()

    def _others_wait(self) -> bool:
        return self._are_any_due() or self._queue.count > 0

    def _are_any_due(self) -> bool:
        with suppress(MemStoreError):
            return self._admin.backlog().due > 0
        return False

    def _summarize(self, request: SummaryRequest) -> SummaryReply:
        with self._health.summarizing(), self._metrics.summary_seconds.time():
            reply = as_reply(self._runner.summarize(request))
        self._metrics.tokens.labels("input").inc(reply.input_tokens)
        self._metrics.tokens.labels("output").inc(reply.output_tokens)
        return reply
