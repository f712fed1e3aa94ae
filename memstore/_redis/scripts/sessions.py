"""The stubs of `lua/sessions`."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from memstore._redis.effects import Op
from memstore._redis.scripts.log import Runs, Spent
from memstore._redis.state import State
from memstore._redis.stubs import Split, Target, script

Notes = dict[str, str | dict[str, str]]
"""A session's forked strings and hashes, by their keys' names."""


class Snapshot(NamedTuple):
    """A session's state, and what was worked out with it."""

    state: State
    now: float
    size: int
    verdict: str
    summaries: int
    lock: str | None
    turn: str | None


class Found(NamedTuple):
    created: str
    is_fork: bool
    owner: str
    folder: str


class Note(NamedTuple):
    name: str
    field: str
    text: str


@script("sessions")
def status(session: Target, /, *, keyless: bool = False) -> Op[Snapshot | None]: ...
@script("sessions", creates=True, confirmed=True)
def configure(session: Target, /) -> Op[None]: ...
@script("sessions", creates=True, confirmed=True)
def set_note(
    session: Target, /, *text: bytes, name: str | None, limit: int, creates: bool
) -> Op[bool | None]: ...
@script("sessions", creates=True, confirmed=True)
def set_about(session: Target, /, *values: bytes, fields: Sequence[str]) -> Op[None]: ...
@script("sessions", optional=True)
def set_opening(session: Target, text: bytes, /, *, stamp: str, patient: bool) -> Op[None]: ...
@script("sessions", once=True, confirmed=True)
def adopt(session: Target, /, *, to: str) -> Op[Literal["ok"] | None]: ...
@script("sessions", once=True)
def add_usage(session: Target, /, *, spent: Spent) -> Op[Literal["ok"] | None]: ...
@script("sessions")
def read_notes(session: Target, /) -> Op[list[Note]]: ...
@script("sessions")
def set_memo(session: Target, memo: bytes, /, *, epoch: str) -> Op[Literal["ok", "changed"]]: ...
@script("sessions", confirmed=True, keyless=True)
def delete(
    session: Target, /, *, created: str | None, folder: str = ""
) -> Op[Literal["ok"] | Found | None]: ...
@script("sessions")
def stage(
    session: Target, /, *values: bytes, list: str, offset: int, times: int, split: Split
) -> Op[None]: ...
@script("sessions", once=True, confirmed=True)
def install(
    session: Target,
    /,
    *texts: bytes,
    staged: Mapping[str, tuple[str, int]],
    state: Mapping[str, str],
    runs: Runs,
    notes: Sequence[tuple[str, str]],
    policy: str,
    origin: str | None,
) -> Op[None]: ...
@script("sessions", keyless=True)
def carry_on(session: Target, /) -> Op[Literal["ok", "more", "not_allowed"]]: ...
@script("sessions", keyless=True)
def relist(
    session: Target,
    /,
    *,
    restoring: bool = False,
    index_from: int | None = None,
    archiving: bool = False,
    patient: bool = True,
) -> Op[Literal["ok"] | None]: ...
@script("sessions")
def list_sessions(
    shared: Target,
    /,
    *,
    limit: int,
    rising: bool = False,
    member: str | None = None,
    score: str | None = None,
) -> Op[list[str]]: ...
@script("sessions", keyless=True)
def clock(session: Target, /, *, keyless: bool = True) -> Op[float]: ...
@script("sessions", purpose="upkeep")
def renew(
    session: Target, /, *, holder: str, ms: int, keys: Mapping[str, bytes], patient: bool
) -> Op[Literal["ok", "lost"]]: ...
@script("sessions", purpose="upkeep", keyless=True)
def may_listen(session: Target, /, *, patient: bool) -> Op[bool]: ...
