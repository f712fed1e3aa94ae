"""One worker process: a dispatcher, and RQ workers in threads, since summaries wait on the network."""

import logging
import threading
from typing import Any

from redis import RedisError

from memstore import MemStore, MemStoreError
from memstore._clients.base import settings_from
from memstore._logs import log
from memstore._store.connect import configured_url, queue_client
from memstore.summarizers._resolve import resolve_summarizer
from memstore_workers import jobs
from memstore_workers._dispatcher import Dispatcher
from memstore_workers._rq import ThreadWorker, open_queue

_POLL_SECONDS = 0.1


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
        self._stopping = False
        self._closing, self._wake = threading.Event(), threading.Event()
        self._busy, self._finished = 0, 0
        self._busy_lock = threading.Lock()

    def stop(self) -> None:
        """Have `run` return once the summaries under way are committed. Safe in a signal handler."""
        self._stopping = True

    def run(self, *, burst: bool = False) -> None:
        """Work until `stop`, or with `burst` until nothing is due. Raises if Redis is not there at first."""
        store, concurrency = self._store, self._settings.concurrency
        store._driver.run(store._backend.link.send(("PING",)))
        _quieten_rq(self._settings.log_level == "debug")
        threads = [
            threading.Thread(target=self._work, name=f"memstore-job-{n}", daemon=True)
            for n in range(concurrency)
        ]
        for thread in threads:
            thread.start()
        log(
            logging.INFO,
            "started",
            "worker started",
            redis=store._backend.link.address,
            concurrency=concurrency,
        )
        try:
            self._dispatch(burst)
        finally:
            self._closing.set()
        for thread in threads:
            thread.join()
        store.close()
        self._queue.connection.close()
        log(logging.INFO, "stopped", "worker stopped", jobs=self._finished)

    def _dispatch(self, burst: bool) -> None:
        dispatcher, quiet_rounds = Dispatcher(self._store, self._queue), 0
        while not self._stopping:
            self._wake.clear()
            busy = self._busy
            try:
                on_the_way = dispatcher.dispatch(self._settings.concurrency - busy)
            except (MemStoreError, RedisError) as error:
                explained = (
                    self._store._backend.link.explain(error) if isinstance(error, RedisError) else error
                )
                if burst:
                    raise explained from None
                log(logging.ERROR, "dispatch_failed", "cannot dispatch", reason=str(explained))
                self._wake.wait(1)
                continue
            # A job that has just left the queue is not yet counted as busy, so look twice.
            quiet_rounds = 0 if busy or on_the_way else quiet_rounds + 1
            if burst and quiet_rounds > 2:
                return
            self._wake.wait(_POLL_SECONDS)

    def _count_busy(self, change: int) -> None:
        with self._busy_lock:
            self._busy += change
            self._finished += change < 0
        if change < 0:
            self._wake.set()

    def _work(self) -> None:
        jobs.runtime.set(jobs.Runtime(self._store, self._summarizer, lambda: self._stopping))
        while not self._closing.is_set():
            try:
                ThreadWorker(self._queue, self._closing, self._count_busy).work()
            except RedisError as error:
                log(logging.DEBUG, "queue_failed", "cannot use the queue", reason=type(error).__name__)
            self._closing.wait(1)  # RQ's worker gives up on any error from Redis. A new one takes over.


def _quieten_rq(debug: bool) -> None:
    """RQ prints several lines for each job and thread, unless its logger already has a handler."""
    rq_logger = logging.getLogger("rq")
    if not rq_logger.handlers:
        rq_logger.addHandler(logging.StreamHandler() if debug else logging.NullHandler())
        rq_logger.propagate = False
