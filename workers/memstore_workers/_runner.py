"""Runs one session's job, in the same way under `memstore worker` and under RQ's own workers."""

import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from redis import RedisError

from memstore import InvalidArgument, MemStore
from memstore._logs import log
from memstore._ops.compaction import Report, Shift, work
from memstore._ops.limits import Limits
from memstore._store.effects import Call, Op
from memstore.summarizers import Summarizer, SummaryRequest
from memstore.summarizers._resolve import scope_of


class Runner:
    """What the jobs of one process share."""

    def __init__(self, store: MemStore, summarizer: Summarizer) -> None:
        self.store, self._summarizer = store, summarizer
        self.limits, self.scope = Limits(store._backend), scope_of(summarizer)

    def summarize(self, request: SummaryRequest) -> Any:
        def call() -> Op[Any]:
            return (yield Call(partial(self._summarizer, request)))  # The driver awaits an async one.

        try:
            return self.store._driver.run(call())
        except Exception:
            raise
        except BaseException as error:  # Such as sys.exit(). It fails the attempt, not the worker.
            raise RuntimeError(f"it raised {type(error).__name__}") from error

    def run(
        self,
        session_id: str,
        summarize: Summarizer,
        stopping: Callable[[], bool],
        others_wait: Callable[[], bool],
    ) -> Report:
        """The session stays marked unless its work is done, so a job may always end early."""
        try:
            handle = self.store.session(session_id)._handle
        except InvalidArgument as error:
            log(logging.ERROR, "failed", "compact FAILED code=persistence", reason=str(error))
            return Report("failed", str(error))
        stopping, others_wait = partial(_asked, stopping), partial(_asked, others_wait)
        if stopping():
            return Report("cancelled", "the worker is stopping, or suspended")
        run = self.store._driver.run
        if (pause := run(self.limits.pauses()).get(self.scope)) and not pause.calls:
            return Report("deferred", pause.reason)
        return run(work(handle, summarize, stopping, Shift(self.limits, self.scope, others_wait)))


def _asked(question: Callable[[], bool]) -> bool:
    """A job has no need of the queue, so it carries on if that is down."""
    with suppress(RedisError):
        return question()
    return False
