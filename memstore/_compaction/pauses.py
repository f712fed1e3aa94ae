"""The pauses that workers share when their model turns them away. `lua/include/pauses.lua` has the rules.

A pause belongs to a scope: a model at an address, or a summariser of the user's own.
"""

import logging
import time
from typing import TypeVar

from memstore._compaction.retries import LONGEST_SHARED_PAUSE
from memstore._errors import MemStoreError, RateLimited, SpendLimit, SummaryError
from memstore._logging import log
from memstore._redis import scripts
from memstore._redis.effects import Op
from memstore._sessions.handle import Backend

T = TypeVar("T")

KINDS = ("rate_limit", "outage", "spend_limit")
_SPEND_PAUSE = 300  # Seconds between the single calls that find out whether the limit was raised.
_BLIND_FOR = 10  # Seconds for which a server that has failed is left alone.


class Pauses:
    """A worker's use of the pauses. While they cannot be shared, it still keeps to its own."""

    def __init__(self, backend: Backend) -> None:
        self._shared = backend.shared
        self._blind_until = 0.0
        self._unshared: dict[str, float] = {}
        """When each pause ends that Redis could not be told of."""

    def _tried(self, op: Op[T]) -> Op[T | None]:
        if time.monotonic() >= self._blind_until:
            try:
                return (yield from op)
            except MemStoreError as error:
                self._blind_until = time.monotonic() + _BLIND_FOR
                log(logging.WARNING, "limits_failed", "cannot share pauses for now", reason=str(error))
        return None

    def read(self) -> Op[dict[str, scripts.Pause]]:
        return {
            pause.scope: pause for pause in (yield from self._tried(scripts.pause_read(self._shared))) or ()
        }

    def admit(self, scope: str) -> Op[scripts.Admission]:
        """Ask to make a call. Gives the seconds to wait, or 0 to go ahead, and Redis's time."""
        if (wait := self._unshared.get(scope, 0) - time.monotonic()) > 0:
            return scripts.Admission(wait, 0)
        return (yield from self._tried(scripts.pause_admit(self._shared, scope=scope))) or scripts.Admission(
            0, 0
        )

    def report(self, scope: str, admitted_at: float, error: SummaryError | None) -> Op[None]:
        """Say how the call went. An error that is about the summary is still an answer from the model."""
        kind, seconds = None, 0.0
        if isinstance(error, SpendLimit):
            kind, seconds = "spend_limit", _SPEND_PAUSE
        elif error and error.retry_after is not None:
            kind = "rate_limit" if isinstance(error, RateLimited) else "outage"
            seconds = min(error.retry_after, LONGEST_SHARED_PAUSE)
        answer = yield from self._tried(
            scripts.pause_report(
                self._shared,
                scope=scope,
                admitted_at=admitted_at,
                kind=kind,
                seconds=seconds,
                reason=kind and str(error),
            )
        )
        if answer is None and kind in ("rate_limit", "spend_limit"):
            self._unshared[scope] = time.monotonic() + max(1, seconds)
        if isinstance(answer, scripts.Paused):
            fields = {"scope": scope, "cause": kind, "seconds": round(answer.seconds, 1)}
            log(logging.WARNING, "paused", "all workers on this model pause", **fields)
