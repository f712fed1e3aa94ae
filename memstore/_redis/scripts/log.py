"""The stubs of `lua/log`."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, NotRequired, TypedDict

from memstore._redis.effects import Op
from memstore._redis.rows import split_row
from memstore._redis.stubs import Target, script

NewEntries = Sequence[tuple[int, bool]]
"""For each row, its tokens and whether it is a prompt."""
Runs = Sequence[Sequence[int]]
"""Rising pairs of a start and a stop."""
Spent = dict[str, list[int]]
"""For each model's id, the fields of `Usage`."""


class Fence(TypedDict):
    """Lets a turn write only while it holds its lease: see `include/fence.lua`."""

    id: str
    lease: str
    generation: int
    key: str | Literal[False]


class Staged(TypedDict):
    """A staging list: see `include/bulk.lua`."""

    list: str
    length: int
    tokens: NotRequired[int]
    prompt: NotRequired[int]


class StoredPage(NamedTuple):
    stamp: str
    length: int
    created: str
    start: int
    rows: list[bytes]
    runs: list[bytes]


class SomeRows(NamedTuple):
    done: int
    rows: list[bytes]


class Settings(NamedTuple):
    """All that a context needs but the rows."""

    created: str
    revision: str
    retracted: int
    scale: float
    tool_changes: str
    policy: str
    summaries: int
    newest_summary: bytes
    pins: dict[str, str]
    reminder: str


class Tail(NamedTuple):
    start: int
    runs: list[bytes]
    first_rows: list[bytes]
    first_runs: list[bytes]


class Owned(NamedTuple):
    owner: str
    version: int
    pins_revision: str


class About(NamedTuple):
    updated: str
    stamp: str
    length: int
    title: str
    meta: bytes
    opening: str
    rows: list[bytes]


class Changes(NamedTuple):
    stamp: str
    length: int
    last_seq: int
    rows: list[bytes]
    settings: Settings | None
    tail: Tail | None
    owned: Owned | None


class LogNews(NamedTuple):
    """See `read_news.lua`, and for the erasures, `include/erasures.lua`."""

    version: int
    created: str
    length: int
    position: int
    head: str
    """Of the row before `position`."""
    rows: list[bytes]
    retracted: int
    runs: list[bytes]
    erasures_base: str
    erasures: int
    erased: str
    summaries_made: int
    summaries: list[bytes]
    pending_changes: int
    live: str
    pieces: list[str]


class Source(NamedTuple):
    """A session, as far as a search index cares. For the erasures, see `include/erasures.lua`."""

    created: str
    length: int
    weight: int
    head: str
    erasures_base: str
    erasures: int
    erased: str


@script("log", creates=True, confirmed=True, split=split_row, digests=("digest",))
def append(
    session: Target,
    /,
    *rows: bytes,
    entries: NewEntries | None = None,
    staged: Staged | None = None,
    key: str | None = None,
    digest: str | None = None,
    after: int | None = None,
    turn: Fence | None = None,
    scale: float | None = None,
    overhead: int | None = None,
    usage: tuple[int, int, int] | None = None,
    spent: Spent | None = None,
    calls: list[tuple[str, int]] | None = None,
    settles: str | None = None,
    tool_changes: list[tuple[str, int]] | None = None,
) -> Op[int]: ...
@script("log", once=True, confirmed=True)
def retract(
    session: Target, /, *, runs: Runs, tokens: int, stamp: str, turn: Fence | None
) -> Op[Literal["ok", "changed"] | None]: ...
@script("log", once=True, confirmed=True, split=split_row)
def redact(
    session: Target, tombstone: bytes, /, *, seq: int, head: str, created: str
) -> Op[Literal["ok", "changed"] | None]: ...
@script("log", once=True, confirmed=True, split=split_row)
def set_aside(
    session: Target, row: bytes, /, *, seq: int, head: str, stamp: str, retire: bool
) -> Op[Literal["ok", "changed"] | None]: ...
@script("log")
def read_page(
    session: Target, /, *, start: int, stop: int, most: int, backward: bool, reader: str | None
) -> Op[StoredPage | None]: ...
@script("log")
def read_rows(session: Target, /, *, seqs: Sequence[int]) -> Op[SomeRows]: ...
@script("log", purpose="watching")
def read_news(
    session: Target,
    /,
    *,
    version: int | None,
    erasures_base: str,
    position: int | None,
    retracted: int | None,
    summaries: int | None,
    live: str,
    pieces: int,
) -> Op[LogNews | Literal["same"] | None]: ...
@script("log")
def read_source(session: Target, /, *, position: int) -> Op[Source | None]: ...
@script("log")
def read_about(session: Target, /) -> Op[About | None]: ...
@script("log")
def read_summaries(session: Target, /, *, start: int, last: int) -> Op[list[bytes]]: ...
@script("log")
def read_changes(
    session: Target,
    /,
    *,
    stamp: str,
    revision: str | None,
    count: int,
    head: str,
    reader: str,
    budget: int | None,
) -> Op[Changes | None]: ...
