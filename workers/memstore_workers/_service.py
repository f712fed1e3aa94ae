"""What `memstore worker` and `memstore dispatch` both do: enqueue due sessions, sweep, and serve metrics."""

import logging
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any, TypeVar

from redis import RedisError

from memstore import MemStore, MemStoreError, Unavailable
from memstore._admin.queue import dispatcher_key
from memstore._clients.base import settings_from
from memstore._internal import StoreAdmin
from memstore._logging import log
from memstore._redis.connection.clients import address_of, configured_url, queue_client
from memstore._redis.errors import crosses_slots, will_pass
from memstore._types import ServiceSettings
from memstore_workers._archiver import Archiver
from memstore_workers._health import Health
from memstore_workers._http import serving
from memstore_workers._indexer import Indexer
from memstore_workers._metrics import Metrics
from memstore_workers._records import Records
from memstore_workers._rq import Right, Suspension, enqueue, job_stem, open_queue
from memstore_workers._sweeper import Sweeper
from memstore_workers._watch import Watch

T = TypeVar("T")

_POLL_SECONDS = 0.1
_UPKEEP_POLL_SECONDS = 0.25
_COMPLAIN_EVERY, _TIDY_EVERY = 30, 1
_CLAIM_SECONDS = 5  # After this, a session whose job never took its lock is dispatched again.
_BEAT_EVERY, _MISSED_AFTER = 2, 20  # Seconds.
_SHORTEST_JOB_TIMEOUT, _CALLS_IN_A_TIMEOUT = 600, 10  # For RQ's own workers, which have no /healthz.


class Service(ABC):
    """Any number may run at once: they need no coordination."""

    _name: str

    def __init__(self, redis_url: str | None, settings: ServiceSettings) -> None:
        self._settings = settings_from(settings)
        url = redis_url or configured_url(self._settings)
        self._store = MemStore(url, **settings)
        self._queue = open_queue(queue_client(url, self._settings), self._settings.prefix)
        self._records, self._is_suspended = Records(self._queue), Suspension(self._queue.connection)
        self._admin = StoreAdmin(self._store)
        self._sweeper = Sweeper(self._admin, self._queue)
        self._health, self._watch = Health(self._settings), Watch(self._admin)
        self._metrics = Metrics(self._health, self._watch)
        self._metrics.keys.set(len(self._settings.encryption_keys))
        self._indexer = Indexer(self._admin, self._is_held)
        self._archiver = Archiver(self._admin, self._metrics.archive, self._is_held)
        self._closing, self._wake = threading.Event(), threading.Event()
        self._quiet_until: dict[str, float] = {}
        self._may_announce, self._beat_at = Right("tell `doctor` that it dispatches"), 0.0
        self._tidy_at = 0.0
        self._jobs = self._enqueued = 0

    def stop(self) -> None:
        """Have `run` return once any summaries under way are committed. Safe in a signal handler."""
        self._health.stopping = True

    def _is_held(self) -> bool:
        return self._health.stopping or self._watch.suspended

    def run(self, *, burst: bool = False) -> None:
        """Work until `stop`, or with `burst` until nothing more is due.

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
            self._explaining(self._try_queue)
            if burst:
                self._explaining(self._sweeper.sweep)
                self._explaining(self._records.tidy)
            self._watch.read_backlog()
            facts = {"redis": self._admin.address, "metrics": url, "embedder": self._indexer.model}
            facts |= self._begin()
            self._start(self._keep_house, "memstore-upkeep")
            if not burst:
                self._start(partial(self._keep_on, self._index), "memstore-indexer")
                if settings.archive_url:
                    self._start(partial(self._keep_on, self._archive), "memstore-archiver")
            log(logging.INFO, "started", f"{self._name} started", **facts)
            try:
                self._dispatch(burst)
                if burst:
                    self._index()
                    if settings.archive_url:
                        self._explaining(self._sweep_and_archive)
            finally:
                self.stop()
                self._closing.set()
            for thread in health.threads:
                while thread.is_alive():  # Jobs may take minutes to end, and must not look abandoned.
                    thread.join(_BEAT_EVERY)
                    self._trying("queue_failed", "cannot use the queue", self._beat)
        log(logging.INFO, "stopped", f"{self._name} stopped", jobs=self._jobs)

    def _begin(self) -> dict[str, Any]:
        """Start any further threads. Gives what to log of them."""
        return {}

    def _beat(self) -> None:  # noqa: B027
        """Show RQ that the jobs under way are alive."""

    @abstractmethod
    def _round(self, burst: bool) -> bool:
        """Enqueue what there is room for. Says whether a burst would be over."""

    def _try_queue(self) -> None:
        """As RQ does, with two keys in one transaction. Like the store, it rides out a short outage."""
        deadline = time.monotonic() + self._settings.retry_for
        while True:
            try:
                with self._queue.connection.pipeline() as pipeline:
                    pipeline.llen(self._queue.key)
                    pipeline.exists(self._queue.redis_queues_keys)
                    pipeline.execute()
                return
            except RedisError as error:
                if time.monotonic() > deadline or not will_pass(error, on_cluster=False):
                    raise
                time.sleep(_POLL_SECONDS)

    def _start(self, target: Callable[[], None], name: str) -> None:
        thread = threading.Thread(target=target, name=name, daemon=True)
        thread.start()
        self._health.threads.append(thread)

    def _explaining(self, step: Callable[[], T]) -> T:
        """The store explains its own errors, so one that is still Redis's is the queue's."""
        try:
            return step()
        except RedisError as error:
            # After a failover, old connections lead to a replica, though the address has moved on.
            self._queue.connection.connection_pool.disconnect(inuse_connections=False)
            where = f"the queue's Redis at {address_of(self._queue.connection)}"
            if crosses_slots(error) or "CROSSSLOT" in str(error):
                raise Unavailable(
                    f"{where} is sharded, which RQ cannot use; set MEMSTORE_QUEUE_URL to a single Redis"
                ) from None
            if self._settings.queue_url is None:
                raise self._admin.explain(error) from None
            raise Unavailable(
                f"{where} cannot be used ({str(error).rstrip('.')}); "
                "check that it is running and that MEMSTORE_QUEUE_URL is right"
            ) from None

    def _trying(self, action: str, text: str, step: Callable[[], object]) -> bool:
        """In an outage every thread fails at once, again and again, so few of the failures are logged."""
        try:
            self._explaining(step)
        except MemStoreError as error:
            if (now := time.monotonic()) >= self._quiet_until.get(action, 0):
                self._quiet_until[action] = now + _COMPLAIN_EVERY
                log(logging.WARNING, action, text, reason=str(error))
            return False
        return True

    def _dispatch(self, burst: bool) -> None:
        while not self._health.stopping:
            self._wake.clear()
            try:
                self._explaining(lambda: self._look_around(burst))
                is_over = self._explaining(lambda: self._round(burst))
            except MemStoreError as error:
                if burst:
                    raise
                self._health.end_round(dispatched=False)
                log(logging.ERROR, "dispatch_failed", "cannot dispatch", reason=str(error))
                self._wake.wait(1)
                continue
            self._health.end_round(dispatched=True)
            if burst and is_over:
                return
            self._wake.wait(_POLL_SECONDS)

    def _look_around(self, burst: bool) -> None:
        watch = self._watch
        watch.read_backlog()
        watch.pauses = self._admin.pauses()
        if (suspended := self._is_suspended()) != watch.suspended:
            watch.suspended = suspended
            if suspended:
                log(logging.WARNING, "suspended", "suspended until `rq resume`")
            else:
                log(logging.INFO, "resumed", "resumed")
        if time.monotonic() >= self._beat_at:
            self._beat()
            if self._may_announce and not burst:
                with self._may_announce.tried():
                    self._queue.connection.set(dispatcher_key(self._settings.prefix), 1, ex=_MISSED_AFTER)
            self._beat_at = time.monotonic() + _BEAT_EVERY

    def _top_up(self, room: int) -> int:
        """Bring the queue up to `room` jobs, so that a backlog waits in the due set, where each session
        stands once. Says how many are queued."""
        if room <= 0:
            return 0
        waiting: list[Any] = self._queue.connection.lrange(self._queue.key, 0, room - 1)
        if len(waiting) >= room:
            return len(waiting)
        stems = {job_id.decode(errors="replace").rpartition("-")[0] for job_id in waiting}
        queued, timeout = len(waiting), round(_CALLS_IN_A_TIMEOUT * self._settings.summary_timeout)
        while (wanted := room - queued) > 0:
            claimed = self._admin.claim_due(wanted, _CLAIM_SECONDS)
            if ids := [session_id for session_id in claimed if job_stem(session_id) not in stems]:
                enqueue(self._queue, ids, max(_SHORTEST_JOB_TIMEOUT, timeout))
                self._metrics.dispatched.inc(len(ids))
                stems.update(map(job_stem, ids))
                queued += len(ids)
            if len(claimed) < wanted:
                break
        self._enqueued += queued - len(waiting)
        return queued

    def _index(self) -> None:
        self._trying("indexing_failed", "cannot update search indexes", self._indexer.work)

    def _archive(self) -> None:
        if not self._is_held():
            self._trying("archive_failed", "cannot use the archive", self._archiver.work)

    def _sweep_and_archive(self) -> None:
        """Only the sweep finds what to archive, so a burst makes a whole pass."""
        cursor = self._admin.sweep(0)
        while cursor and not self._is_held():
            cursor = self._admin.sweep(cursor)
        self._archiver.work()

    def _keep_on(self, step: Callable[[], None]) -> None:
        while not self._closing.wait(_UPKEEP_POLL_SECONDS):
            step()

    def _keep_house(self) -> None:
        """These visit every node of a Cluster, so a node that is down would hold the dispatcher up."""

        def upkeep() -> None:
            backlog = self._watch.backlog
            if time.monotonic() >= self._tidy_at:
                self._tidy_at = time.monotonic() + _TIDY_EVERY
                self._records.tidy()
            self._watch.check_redis()
            self._sweeper.sweep_if_rested(behind=bool(backlog and backlog.due > self._settings.concurrency))

        while not self._closing.is_set():
            self._trying("upkeep_failed", "cannot check or sweep the store", upkeep)
            self._closing.wait(_UPKEEP_POLL_SECONDS)
