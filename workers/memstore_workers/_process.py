"""One worker process: a dispatcher, and RQ workers in threads, since summaries wait on the network."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

from redis import RedisError

from memstore import MemStore, MemStoreError, Unavailable
from memstore._clients.base import settings_from
from memstore._logs import log
from memstore._store.connect import address_of, configured_url, queue_client
from memstore._store.effects import Call, Op
from memstore.summarizers import SummaryReply, SummaryRequest
from memstore.summarizers._resolve import resolve_summarizer
from memstore_workers import jobs
from memstore_workers._dispatcher import dispatch
from memstore_workers._health import Health
from memstore_workers._http import serving
from memstore_workers._metrics import Metrics
from memstore_workers._rq import ThreadWorker, open_queue
from memstore_workers._sweeper import Sweeper
from memstore_workers._watch import Watch

_POLL_SECONDS = 0.1
_UPKEEP_POLL_SECONDS = 0.25
_COMPLAIN_EVERY = 30


class Worker:
    """Compacts sessions as they come due. This is what `memstore worker` runs.

    `summarizer` is as for `Session.compact`, so it can hold a ready-made client. It is called from
    `concurrency` threads at once. The other settings are those of `MemStore`.
    """

    def __init__(self, redis_url: str | None = None, *, summarizer: Any = None, **settings: Any) -> None:
        self._settings = settings_from(settings)
        self._summarizer = resolve_summarizer(summarizer, self._settings)
        url = redis_url or configured_url(self._settings)
        self._store = MemStore(url, **settings)
        self._queue = open_queue(queue_client(url, self._settings), self._settings.prefix)
        self._sweeper = Sweeper(self._store, self._queue)
        self._health, self._watch = Health(self._settings), Watch(self._store)
        self._metrics = Metrics(self._health, self._watch)
        self._closing, self._wake = threading.Event(), threading.Event()
        self._busy, self._finished = 0, 0
        self._busy_lock = threading.Lock()
        self._quiet_until: dict[str, float] = {}
        self._metrics.threads.set(self._settings.concurrency)
        self._metrics.busy.set_function(lambda: self._busy)

    def stop(self) -> None:
        """Have `run` return once the summaries under way are committed. Safe in a signal handler."""
        self._health.stopping = True

    def run(self, *, burst: bool = False) -> None:
        """Work until `stop`, or with `burst` until nothing is due.

        Raises if Redis is not there at first, or if the metrics cannot be served.
        """
        settings, health = self._settings, self._health
        with ExitStack() as cleanup:
            cleanup.callback(self._store.close)
            cleanup.callback(self._queue.connection.close)
            url = None
            if settings.metrics:
                served = serving(settings.metrics_host, settings.metrics_port, health, self._metrics.registry)
                url = cleanup.enter_context(served)
            self._watch.check_redis()
            if burst:
                self._explaining(self._sweeper.sweep)
            self._watch.read_backlog()
            self._explaining(lambda: self._queue.count)
            for number in range(settings.concurrency):
                self._start(self._work, f"memstore-job-{number}")
            self._start(self._keep_house, "memstore-upkeep")
            where = {"redis": self._store._backend.link.address, "metrics": url}
            log(logging.INFO, "started", "worker started", **where, concurrency=settings.concurrency)
            try:
                self._dispatch(burst)
            finally:
                self.stop()
                self._closing.set()
            for thread in health.threads:
                thread.join()
        log(logging.INFO, "stopped", "worker stopped", jobs=self._finished)

    def _start(self, target: Callable[[], None], name: str) -> None:
        thread = threading.Thread(target=target, name=name, daemon=True)
        thread.start()
        self._health.threads.append(thread)

    def _explaining(self, step: Callable[[], Any]) -> Any:
        """The store explains its own errors, so one that is still Redis's is the queue's."""
        try:
            return step()
        except RedisError as error:
            # After a failover, old connections lead to a replica, though the address has moved on.
            self._queue.connection.connection_pool.disconnect(inuse_connections=False)
            if self._settings.queue_url is None:
                raise self._store._backend.link.explain(error) from None
            raise Unavailable(
                f"the queue's Redis at {address_of(self._queue.connection)} cannot be used "
                f"({str(error).rstrip('.')}); check that it is running and that MEMSTORE_QUEUE_URL is right"
            ) from None

    def _dispatch(self, burst: bool) -> None:
        quiet_rounds = 0
        while not self._health.stopping:
            self._wake.clear()
            try:
                self._watch.read_backlog()
                busy = self._busy
                idle = self._settings.concurrency - busy
                on_the_way = self._explaining(partial(dispatch, self._store, self._queue, idle))
            except MemStoreError as error:
                if burst:
                    raise
                self._health.end_round(dispatched=False)
                log(logging.ERROR, "dispatch_failed", "cannot dispatch", reason=str(error))
                self._wake.wait(1)
                continue
            self._health.end_round(dispatched=True)
            # A job that has just left the queue is not yet counted as busy, so look twice.
            quiet_rounds = 0 if busy or on_the_way else quiet_rounds + 1
            if burst and quiet_rounds > 2:
                return
            self._wake.wait(_POLL_SECONDS)

    def _keep_house(self) -> None:
        """These visit every node of a Cluster, so a node that is down would hold the dispatcher up."""
        while not self._closing.is_set():
            try:
                self._watch.check_redis()
                backlog = self._watch.backlog
                behind = backlog is not None and backlog.sessions > self._settings.concurrency
                self._explaining(partial(self._sweeper.sweep_if_rested, behind=behind))
            except MemStoreError as error:
                self._complain("upkeep_failed", "cannot check or sweep the store", error)
            self._closing.wait(_UPKEEP_POLL_SECONDS)

    def _work(self) -> None:
        jobs.runtime.set(jobs.Runtime(self._store, self._summarize, lambda: self._health.stopping))
        worker = ThreadWorker(self._queue, self._perform, self._metrics.refused.inc)
        while not self._closing.is_set():
            try:
                self._explaining(partial(worker.serve, self._closing))
            except MemStoreError as error:
                self._complain("queue_failed", "cannot use the queue", error)
                self._closing.wait(1)

    def _complain(self, action: str, text: str, error: MemStoreError) -> None:
        """In an outage every thread fails at once, again and again."""
        if (now := time.monotonic()) >= self._quiet_until.get(action, 0):
            self._quiet_until[action] = now + _COMPLAIN_EVERY
            log(logging.WARNING, action, text, reason=str(error))

    def _perform(self, session_id: str) -> None:
        started = time.monotonic()
        with self._busy_lock:
            self._busy += 1
        try:
            outcome = jobs.compact(session_id)
        finally:
            with self._busy_lock:
                self._busy -= 1
                self._finished += 1
            self._wake.set()
        self._metrics.compactions.labels(outcome).inc()
        if outcome == "compacted":
            self._metrics.compaction_seconds.observe(time.monotonic() - started)

    def _summarize(self, request: SummaryRequest) -> Any:
        def call() -> Op[Any]:
            return (yield Call(partial(self._summarizer, request)))  # The driver awaits an async one.

        with self._health.summarizing(), self._metrics.summary_seconds.time():
            try:
                reply = self._store._driver.run(call())
            except Exception:
                raise
            except BaseException as error:  # Such as sys.exit(). It fails the attempt, not the thread.
                raise RuntimeError(f"it raised {type(error).__name__}") from error
        if isinstance(reply, SummaryReply):
            self._metrics.tokens.labels("input").inc(max(0, reply.input_tokens))
            self._metrics.tokens.labels("output").inc(max(0, reply.output_tokens))
        return reply
