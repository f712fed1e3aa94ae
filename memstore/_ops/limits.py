"""The pauses that workers share when their model turns them away. `lua/include/limits.lua` has the rules.

A pause belongs to a scope: a model at an address, or a summariser of the user's own.
"""

import logging
import time
from dataclasses import dataclass
from typing import Any, Literal

from memstore._compaction.retries import LONGEST_SHARED_PAUSE
from memstore._errors import MemStoreError, RateLimited, SpendLimit, SummaryError
from memstore._logs import log
from memstore._ops.handle import Backend
from memstore._store.effects import Op
from memstore._store.keys import shared_key

_SPEND_PAUSE = 300  # Seconds between the single calls that find out whether the limit was raised.
_BLIND_FOR = 10  # Seconds for which a server that has failed is left alone.

Kind = Literal["rate_limit", "outage", "spend_limit"]


@dataclass(frozen=True, kw_only=True)
class Pause:
    """A scope whose workers are waiting, or coming back."""

    scope: str
    kind: Kind
    reason: str
    seconds_left: float
    """Until the next call may start."""
    calls: int
    """How many may start now."""
    recovering: bool
    """Whether a call has been answered since the pause began."""


def limits_key(backend: Backend) -> bytes:
    return shared_key(backend.settings.prefix, "limits")


def _script(backend: Backend, name: str, args: dict[str, Any]) -> Op[list[Any]]:
    return backend.link.script(name, {"limits": limits_key(backend)}, "", args)


def read_pauses(backend: Backend) -> Op[list[Pause]]:
    _, found = yield from _script(backend, "limit_read", {})
    return [
        Pause(
            scope=scope.decode(errors="replace"),
            kind=kind.decode(),
            reason=reason.decode(errors="replace"),
            seconds_left=float(seconds),
            calls=calls,
            recovering=answers > 0,
        )
        for scope, kind, reason, seconds, calls, answers in sorted(found)
    ]


class Limits:
    """A worker's use of the pauses. While they cannot be shared, it still keeps to its own."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._blind_until = 0.0
        self._unshared: dict[str, float] = {}
        """When each pause ends that Redis could not be told of."""

    def _tried(self, op: Op[list[Any]]) -> Op[list[Any]]:
        if time.monotonic() >= self._blind_until:
            try:
                return (yield from op)
            except MemStoreError as error:
                self._blind_until = time.monotonic() + _BLIND_FOR
                log(logging.WARNING, "limits_failed", "cannot share pauses for now", reason=str(error))
        return []

    def pauses(self) -> Op[dict[str, Pause]]:
        return {pause.scope: pause for pause in (yield from self._tried(read_pauses(self._backend)))}

    def admit(self, scope: str) -> Op[tuple[float, float]]:
        """Ask to make a call. Gives the seconds to wait, or 0 to go ahead, and Redis's time."""
        if (wait := self._unshared.get(scope, 0) - time.monotonic()) > 0:
            return wait, 0
        answer = yield from self._tried(_script(self._backend, "limit_admit", {"scope": scope}))
        return (float(answer[1]), float(answer[2])) if answer else (0, 0)

    def report(self, scope: str, admitted_at: float, error: SummaryError | None) -> Op[None]:
        """Say how the call went. An error that is about the summary is still an answer from the model."""
        args: dict[str, Any] = {"scope": scope, "admitted_at": admitted_at}
        if isinstance(error, SpendLimit):
            args |= {"kind": "spend_limit", "seconds": _SPEND_PAUSE, "reason": str(error)}
        elif error and error.retry_after is not None:
            kind = "rate_limit" if isinstance(error, RateLimited) else "outage"
            seconds = min(error.retry_after, LONGEST_SHARED_PAUSE)
            args |= {"kind": kind, "seconds": seconds, "reason": str(error)}
        answer = yield from self._tried(_script(self._backend, "limit_report", args))
        if not answer and args.get("kind") in ("rate_limit", "spend_limit"):
            self._unshared[scope] = time.monotonic() + max(1, args["seconds"])
        if answer and answer[0] == b"paused":
            fields = {"scope": scope, "cause": args["kind"], "seconds": round(float(answer[1]), 1)}
            log(logging.WARNING, "paused", "all workers on this model pause", **fields)
