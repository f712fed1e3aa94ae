"""The retry rules: what follows an attempt to compact a session.

Whoever polls for due sessions finds none due at once after a job that committed nothing.
"""

from enum import Enum, auto
from typing import Literal, NamedTuple

from memstore._policy import Policy

LONGEST_SHARED_PAUSE = 3600  # Seconds. However long the model asks for, one call an hour costs nothing.
_LONGEST_BACKOFF = 60  # Also the longest that a compaction by hand waits for a busy model.
_SHORTEST_REST, _LONGEST_REST = 2, 30
_LONGEST_HOLD = 5  # A worker with another model may be free to take the session.
_UNREACHABLE_PAUSE = 15
_MOST_LIMITED = 8  # Jobs in a row. A request that is larger than the limit itself is never let through.


class Cause(Enum):
    """How an attempt ended."""

    DONE = auto()
    STILL_ABOVE = auto()  # It summarised all that it set out to, and more has arrived.
    CHANGED = auto()  # The range was undone or redacted under the summary.
    CALL_OPEN = auto()  # A tool call that has no result yet holds the cut back.
    STUCK = auto()  # All that is left is too recent, or too little, to summarise.
    DRY_RUN = auto()
    GAVE_WAY = auto()  # To other sessions, or because the worker is stopping or suspended.
    REJECTED = auto()  # The summariser failed in a way that asking again may mend.
    BUSY = auto()  # The model is in trouble, or this request troubles it.
    LIMITED = auto()  # The model asked all its callers to wait.
    HELD = auto()  # A shared pause kept the job from asking.
    FAILED = auto()  # Asking again soon will not help. Unexpected errors are among these.
    INTERRUPTED = auto()  # By an outage, the loss of the lock or the session, or the caller.
    UNREACHABLE = auto()  # The session's server did not answer, so the job never had the lock.


class Caller(Enum):
    BY_HAND = auto()
    ON_WRITE = auto()  # It compacts after its own appends, so its next one is the retry.
    POLLING = auto()  # It comes back whenever the session is due.
    WORKER = auto()  # It polls too, and shares its pauses with the other workers.


class Tally(NamedTuple):
    attempt: int = 1
    progressed: bool = False
    """Whether this job has committed a summary."""
    backoffs: int = 0
    """The jobs in a row before this one that were put off by a busy model."""
    stalls: int = 0
    """The jobs in a row before this one that committed nothing."""
    invested: bool = False
    """Whether it has paid for some parts of a long message, which are lost if it ends."""


class Again(NamedTuple):
    """Make another attempt in this job."""

    after: float = 0


class Rest(NamedTuple):
    """End the job. `kind` and `seconds` are the session's cooldown; with no kind, it is left as it is.

    `lua/include/due.lua` lets a `quiet` cooldown give way near the budget, and a `stuck` or `waiting`
    one if messages have arrived too. The others always hold.
    """

    kind: Literal["quiet", "stuck", "waiting", "dry_run", "retry", "backoff", "failure"] | None
    seconds: float
    backoffs: int
    stalls: int


def what_next(
    cause: Cause, policy: Policy, caller: Caller, tally: Tally, retry_after: float = 0
) -> Again | Rest:
    """`retry_after` is the wait that the model, or the shared pause, asked for."""
    if cause in (Cause.STILL_ABOVE, Cause.CHANGED, Cause.REJECTED) and tally.attempt <= policy.max_retries:
        return Again()

    backoffs, stalls = (0, 0) if tally.progressed else (tally.backoffs, tally.stalls)
    polls = caller in (Caller.POLLING, Caller.WORKER)
    least = _doubling(_SHORTEST_REST, stalls, _LONGEST_REST) if polls and not tally.progressed else 0
    rest = Rest("retry" if least else None, least, 0, 0 if tally.progressed else stalls + 1)
    failure = rest._replace(kind="failure", seconds=max(policy.fail_cooldown, least, retry_after))

    match cause:
        case Cause.HELD | Cause.LIMITED | Cause.BUSY if tally.invested:
            pause = max(retry_after, _doubling(1, tally.attempt - 1, _LONGEST_BACKOFF))
            return (
                Again(pause) if tally.attempt <= policy.max_retries and pause <= _LONGEST_BACKOFF else failure
            )
        case Cause.LIMITED if caller is Caller.WORKER and stalls >= _MOST_LIMITED:
            return failure
        case Cause.HELD:
            return Rest("backoff", max(1, min(retry_after, _LONGEST_HOLD)), backoffs, stalls)
        case Cause.LIMITED if caller is Caller.WORKER:  # No fault of the session's, so it costs no retry.
            pause = max(min(retry_after, LONGEST_SHARED_PAUSE), _doubling(1, stalls, _LONGEST_BACKOFF))
            return rest._replace(kind="backoff", seconds=pause, backoffs=backoffs)
        case Cause.LIMITED | Cause.BUSY:
            earlier = tally.attempt - 1 if caller is Caller.BY_HAND else backoffs
            pause = max(
                retry_after, _doubling(1, max(earlier, stalls) if polls else earlier, _LONGEST_BACKOFF)
            )
            if earlier >= policy.max_retries:
                return failure
            if caller is Caller.BY_HAND:
                return Again(pause) if pause <= _LONGEST_BACKOFF else failure
            return rest._replace(kind="backoff", seconds=pause, backoffs=backoffs + 1)
        case Cause.REJECTED | Cause.FAILED:
            return failure
        case Cause.UNREACHABLE:
            return rest._replace(kind="retry", seconds=_UNREACHABLE_PAUSE)
        case Cause.STUCK:
            return failure._replace(kind="stuck")
        case Cause.DRY_RUN:
            return rest._replace(kind="dry_run", seconds=max(policy.cooldown, least))
        case Cause.CALL_OPEN if least:
            return rest._replace(kind="waiting")
        case Cause.GAVE_WAY | Cause.INTERRUPTED if tally.progressed:
            return rest._replace(kind="quiet", seconds=0)
        case _ if tally.progressed:
            return rest._replace(kind="quiet", seconds=policy.cooldown)
    return rest


def _doubling(first: int, times: int, most: int) -> int:
    return min(first << max(0, min(times, 16)), most)
