"""The RQ job. Its dotted path and its argument are stored in Redis, so neither may change."""

import logging
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass

from memstore import MemStore, MemStoreError
from memstore._logs import log
from memstore._ops import compaction
from memstore.summarizers import Summarizer

COMPACT = "memstore_workers.jobs.compact"


@dataclass(frozen=True)
class Runtime:
    """What the jobs of one worker process share."""

    store: MemStore
    summarizer: Summarizer
    stopping: Callable[[], bool]


runtime: ContextVar[Runtime] = ContextVar("runtime")


def compact(session_id: str) -> str:
    """Compact a session if it is due. It is safe to run at any time, and any number of times."""
    current = runtime.get(None)
    if current is None:
        raise MemStoreError("this job runs under `memstore worker`, not under a plain `rq worker`")
    if current.stopping():
        return "cancelled"  # The session is still marked, so another worker will take it.
    try:
        handle = current.store.session(session_id)._handle
        op = compaction.compact(handle, lambda: current.summarizer, stopping=current.stopping)
        return current.store._driver.run(op).outcome
    except Exception as error:
        reason = str(error) if isinstance(error, MemStoreError) else type(error).__name__
        log(logging.ERROR, "failed", "compact FAILED code=persistence", session=session_id, reason=reason)
        return "failed"
