"""The stubs of `lua/compaction`."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from memstore._redis.effects import Op
from memstore._redis.rows import split_summary
from memstore._redis.scripts.log import Spent, Staged
from memstore._redis.stubs import Target, script


class Locked(NamedTuple):
    holder: str


class NotDue(NamedTuple):
    verdict: str


class Backlog(NamedTuple):
    now: float
    marked: int
    due: int
    oldest: str | None
    oldest_seconds: float


class Admission(NamedTuple):
    wait: float
    at: float


class Paused(NamedTuple):
    seconds: float


class Pause(NamedTuple):
    """A scope whose workers are waiting, or coming back."""

    scope: str
    kind: str
    """`rate_limit`, `outage` or `spend_limit`."""
    reason: str
    seconds_left: float
    """Until the next call may start."""
    calls: int
    """How many may start now."""
    recovering: bool
    """Whether a call has been answered since the pause began."""


@script("compaction")
def compact_begin(
    session: Target, /, *, holder: str, ms: int, manual: bool, patient: bool = True
) -> Op[Literal["ok"] | Locked | NotDue | None]: ...
@script("compaction", once=True, split=split_summary)
def compact_commit(
    session: Target,
    /,
    *summary: bytes,
    holder: str,
    epoch: str,
    start: int,
    stop: int,
    live: int,
    folded_tokens: int,
    tokens: int,
    counters: Mapping[str, int],
    spent: Spent,
    staged: Staged | None,
) -> Op[float | Literal["lock_lost", "changed"]]: ...
@script("compaction", once=True, confirmed=True, split=split_summary)
def set_summary(
    session: Target, summary: bytes, /, *, stamp: str, stop: int, tokens: int
) -> Op[Literal["ok", "changed"] | None]: ...
@script("compaction", once=True)
def compact_end(
    session: Target,
    /,
    *texts: bytes,
    holder: str,
    created: str | None,
    epoch: str | None,
    counters: Mapping[str, int],
    spent: Spent,
    succeeded: bool,
    error: str | None,
    cooldown: Mapping[str, object] | None,
) -> Op[Literal["ok"] | None]: ...
@script("compaction")
def claim_due(shared: Target, /, *, limit: int, seconds: float) -> Op[list[str]]: ...
@script("compaction")
def postpone_due(shared: Target, /, *, session: str, seconds: float) -> Op[None]: ...
@script("compaction")
def read_backlog(shared: Target, /) -> Op[Backlog]: ...
@script("compaction")
def pause_admit(shared: Target, /, *, scope: str) -> Op[Admission]: ...
@script("compaction")
def pause_report(
    shared: Target, /, *, scope: str, admitted_at: float, kind: str | None, seconds: float, reason: str | None
) -> Op[Literal["ok"] | Paused]: ...
@script("compaction")
def pause_read(shared: Target, /) -> Op[list[Pause]]: ...
