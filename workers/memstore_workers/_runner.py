"""Runs one session's job, in the same way under `memstore worker` and under RQ's own workers."""

import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from redis import RedisError

from memstore import InvalidArgument
from memstore._background import settled
from memstore._checks import check_name
from memstore._compaction.job import Report
from memstore._internal import StoreAdmin
from memstore._logging import log
from memstore.summarizers import Summarizer, SummaryRequest
from memstore.summarizers._resolve import scope_of


class Runner:
    """What the jobs of one process share."""

    def __init__(self, admin: StoreAdmin, summarizer: Summarizer) -> None:
        self.admin, self._summarizer, self.scope = admin, summarizer, scope_of(summarizer)

    def summarize(self, request: SummaryRequest) -> Any:
        try:
            return settled(self._summarizer(request))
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
            check_name("the session id", session_id)
        except InvalidArgument as error:
            log(logging.ERROR, "failed", "compact FAILED code=persistence", reason=str(error))
            return Report("failed", str(error))
        stopping, others_wait = partial(_asked, stopping), partial(_asked, others_wait)
        if stopping():
            return Report("cancelled", "the worker is stopping, or suspended")
        if (pause := self.admin.pauses().get(self.scope)) and not pause.calls:
            return Report("deferred", pause.reason)
        return self.admin.work(session_id, summarize, stopping, self.scope, others_wait)


def _asked(question: Callable[[], bool]) -> bool:
    """A job has no need of the queue, so it carries on if that is down."""
    with suppress(RedisError):
        return question()
    return False
