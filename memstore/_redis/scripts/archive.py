"""The stubs of `lua/archive`."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from memstore._redis.effects import Op
from memstore._redis.rows import split_row
from memstore._redis.stubs import Target, script


class Archived(NamedTuple):
    """How a session's rows lie: see `include/rows.lua` and `include/archiving.lua`."""

    now: float
    folder: str
    stamp: str
    length: int
    is_idle: bool
    worth_archiving: int
    summary_to_archive: int
    """Its place, or -1."""
    first_summary: int
    """The place of the one that the first of `names` has."""
    spare_rows: int
    archived: int
    offered: int
    offered_summaries: int
    lead: int
    kept: int
    away: int
    first_needed: int
    is_all_needed: bool
    """If not, `first_needed` is a guess, and earlier rows may be needed too."""
    expires_ms: int
    patches: list[str]
    names: list[str]


class Beat(NamedTuple):
    id: str
    beat: int
    written: int


class Litter(NamedTuple):
    member: str
    at: str


class DueLitter(NamedTuple):
    length: int
    some: list[Litter]


@script("archive", keyless=True)
def read_archive(
    session: Target,
    /,
    *,
    whole: bool = False,
    start: int = 0,
    stop: int = 0,
    summaries: bool = False,
    even_if_none: bool = False,
) -> Op[Archived | None]: ...
@script("archive", confirmed=True)
def archive_begin(
    session: Target, /, *, stamp: str, stop: int, summary: bool, folder: str, lead: int
) -> Op[str | Literal["changed"] | None]: ...
@script("archive", confirmed=True)
def archive_swap(
    session: Target,
    /,
    *,
    folder: str,
    name: str,
    bytes: int,
    start: int,
    stop: int,
    head: str,
    summary: int | None,
    replacing: str | None,
    stamp: str,
    deadline: float,
) -> Op[Literal["ok", "changed"] | None]: ...
@script("archive", keyless=True)
def archive_trim(session: Target, /, *, idle_at: int | None) -> Op[Literal["ok"] | None]: ...
@script("archive", split=split_row)
def archive_wake(
    session: Target, /, *rows: bytes, stamp: str, start: int, is_last: bool
) -> Op[Literal["ok", "changed"] | None]: ...
@script("archive", keyless=True)
def archive_erased(
    session: Target, /, *, folder: str, seqs: Sequence[int], stamp: str | None
) -> Op[None]: ...
@script("archive", confirmed=True)
def note_litter(shared: Target, /, *, member: str, at: float | None, was: str | None = None) -> Op[None]: ...
@script("archive")
def read_litter(shared: Target, /, *, limit: int) -> Op[DueLitter]: ...
@script("archive", confirmed=True)
def archive_beat(
    shared: Target, /, *, id: str | None = None, after: int | None = None, written: int | None = None
) -> Op[Beat | None]: ...
@script("archive")
def claim_archivable(shared: Target, /, *, limit: int) -> Op[list[str]]: ...
