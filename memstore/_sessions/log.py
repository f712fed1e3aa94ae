"""The only reader of a session's rows and summaries. Others name entries by `seq`, and get them decoded."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, NamedTuple, TypedDict

from memstore._checks import check_count
from memstore._errors import InvalidArgument, SessionNotFound
from memstore._redis import scripts
from memstore._redis.effects import Op, Pager
from memstore._redis.rows import Codec, Row, Undone
from memstore._redis.stubs import Rider
from memstore._sessions.handle import Handle
from memstore._values import Entry, Summary

END = 2**40
"""Past any log's end."""
_PAGE_BYTES, MOST_ROWS, _SUMMARY_PAGE = 2**20, 2000, 100


@dataclass(slots=True)
class Page:
    """Some rows in a row, as they were at one moment."""

    stamp: str
    """Changes whenever an entry is retracted or redacted."""
    count: int
    """Of all the entries in the log."""
    created: str
    start: int
    stored: list[bytes]
    runs: list[Undone]
    codec: Codec
    stop: int
    """If it was read for a reader, others' mail up to here may be missing."""

    @property
    def epoch(self) -> str:
        return self.stamp.partition(" ")[0]

    @property
    def last_head(self) -> str:
        """What tells its last row from one that has taken its place, as after a failover."""
        return self.codec.row_head(self.stored[-1]) if self.stored else ""

    def run_at(self, seq: int) -> Undone | None:
        return run_at(self.runs, seq)

    def is_undone(self, start: int, stop: int) -> bool:
        return (run := self.run_at(start)) is not None and run.end >= stop

    def gaps(self) -> Iterator[tuple[int, int]]:
        """Where mail was passed over: the first seq, and how many live rows."""
        seqs = [self.start - 1, *map(self.codec.row_seq, self.stored), self.stop]
        for before, after in pairwise(seqs):
            if length := after - before - 1:
                undone = (min(run.end, after) - max(run.start, before + 1) for run in self.runs)
                yield before + 1, length - sum(count for count in undone if count > 0)

    def rows(self) -> list[Row]:
        return self.codec.rows(self.stored)

    def live_rows(self) -> list[Row]:
        return [row for row in self.rows() if not self.run_at(row.seq)] if self.runs else self.rows()

    def entries(self) -> list[Entry]:
        return [row.entry(retracted=self.run_at(row.seq) is not None) for row in self.rows()]

    def next_length(self) -> int:
        return _next_length(self.stored)


def run_at(runs: Sequence[Undone], seq: int) -> Undone | None:
    index = bisect_right(runs, seq, key=lambda run: run.start) - 1
    return runs[index] if index >= 0 and seq < runs[index].end else None


def _next_length(stored: Sequence[bytes]) -> int:
    """How many the next page may have, going by the size of these."""
    return max(1, min(MOST_ROWS, 8 * len(stored), _PAGE_BYTES * len(stored) // (sum(map(len, stored)) or 1)))


def read_page(
    handle: Handle,
    start: int,
    stop: int,
    most: int = MOST_ROWS,
    *,
    backward: bool = False,
    reader: str | None = None,
) -> Op[Page | None]:
    """The first rows from `start` up to `stop`, or the last. Large ones come fewer at a time.

    None if there is no such session. For a `reader`, it gives the last, and passes over others' mail.
    """
    found = yield from scripts.read_page(
        handle, start=start, stop=stop, most=most, backward=backward, reader=reader
    )
    if found is None:
        return None
    codec = handle.backend.codec
    runs = list(map(codec.run, found.runs))
    stop = min(stop, found.length) if reader else found.start + len(found.rows)
    return Page(found.stamp, found.length, found.created, found.start, found.rows, runs, codec, stop)


def read_runs(handle: Handle, start: int = 0, stop: int = 0) -> Op[Page | None]:
    """A page with no rows, and all the retracted runs that touch the range."""
    return read_page(handle, start, stop, 0)


def read_one(handle: Handle, seq: int, *, or_end: bool = False) -> Op[Page]:
    """The page of one entry that must exist. With `or_end`, `seq` may be the one that is to come."""
    page = yield from read_page(handle, check_count("seq", seq), seq + 1)
    if page is None:
        raise handle.not_found()
    if seq >= page.count + or_end:
        raise InvalidArgument(
            f"session {handle.id!r} has {page.count} messages, counted from 0, so none is {seq}"
        )
    return page


def read_rows(handle: Handle, seqs: Iterable[int]) -> Op[list[Row]]:
    """Those of the rows that are live."""
    left, rows = list(seqs), []
    while left:
        found = yield from scripts.read_rows(handle, seqs=left)
        left = left[found.done :]
        rows += found.rows
    return list(map(handle.backend.codec.row, rows))


class Scan:
    """Reads from `start` up to `stop`, or to the end of the log as it was at the first page, either way.

    The range shrinks to what is yet to be read.
    """

    def __init__(
        self,
        handle: Handle,
        start: int = 0,
        stop: int | None = None,
        *,
        length: int = 32,
        backward: bool = False,
    ) -> None:
        self._handle, self._length, self._backward = handle, min(length, MOST_ROWS), backward
        self.start, self.stop = start, END if stop is None else stop
        self.stamp: str | None = None
        """Of the first page."""
        self._created: str | None = None

    def page(self) -> Op[Page | None]:
        if self.start >= self.stop:
            return None
        page = yield from read_page(
            self._handle, self.start, self.stop, self._length, backward=self._backward
        )
        if self._created and (page is None or page.created != self._created):
            raise SessionNotFound(
                f"session {self._handle.id!r} was deleted or expired while it was being read"
            )
        if page is None:
            self.stop = 0
            return None
        self.stamp, self._created, self._length = self.stamp or page.stamp, page.created, page.next_length()
        if self._backward:
            self.stop = page.start
        else:
            self.start, self.stop = max(self.start, page.stop), min(self.stop, page.count)
        return page

    def live_rows(self) -> Op[list[Row] | None]:
        """The next page, oldest first. A retracted run at its edge is jumped over."""
        if (page := (yield from self.page())) is None:
            return None
        if self._backward and (run := page.run_at(self.stop)):
            self.stop = run.start
        elif not self._backward and (run := page.run_at(self.start)):
            self.start = run.end
        return page.live_rows()

    def all_live_rows(self) -> Op[list[Row]]:
        found: list[Row] = []
        while (rows := (yield from self.live_rows())) is not None:
            found += rows
        return found


def history(
    handle: Handle, start: int, retracted: bool, before: int | None, limit: int | None, reverse: bool
) -> Pager[Entry]:
    left = END if limit is None else check_count("limit", limit)
    stop = None if before is None else check_count("before", before)
    scan = Scan(handle, check_count("start", start), stop, length=limit or 32, backward=reverse)

    def next_page() -> Op[list[Entry] | None]:
        nonlocal left
        if not left:
            return None
        if retracted:
            page = yield from scan.page()
            entries = page.entries() if page else None
        else:
            rows = yield from scan.live_rows()
            entries = None if rows is None else [row.entry() for row in rows]
        if entries:
            entries = (entries[::-1] if reverse else entries)[:left]
            left -= len(entries)
        return entries

    return next_page


def entry(handle: Handle, seq: int) -> Op[Entry]:
    return (yield from read_one(handle, seq)).entries()[0]


class Changes(NamedTuple):
    """What is new since a session was cached: see `read_changes.lua`."""

    page: Page
    """If the cached rows still hold, the first of the new ones. If not, the newest."""
    last_seq: int
    first_page: Page | None
    """The start of the log, if the cached rows do not hold."""
    settings: scripts.Settings | None
    newest_summary: Summary | None
    owned: scripts.Owned | None


class Cached(TypedDict):
    """What a cache has of a session, and what it needs if that no longer holds."""

    stamp: str
    revision: str | None
    count: int
    head: str
    reader: str
    budget: int | None


def changes_rider(cached: Cached) -> Rider:
    return Rider(scripts.read_changes.contract, dict(cached))  # type: ignore[attr-defined]


def read_changes(handle: Handle, cached: Cached, ahead: Rider | None) -> Op[Changes | None]:
    """It takes the answer that was read `ahead`, if that was to the same question."""
    found = yield from scripts.read_changes(ahead if ahead and ahead.args == cached else handle, **cached)
    if found is None:
        return None
    stamp, count, last_seq, rows, settings, tail, owned = found
    codec, first = handle.backend.codec, None
    if tail is None:
        page = Page(stamp, count, "", cached["count"], rows, [], codec, cached["count"] + len(rows))
    else:
        page = first = Page(stamp, count, "", tail.start, rows, list(map(codec.run, tail.runs)), codec, count)
        if tail.start:
            runs = list(map(codec.run, tail.first_runs))
            first = Page(stamp, count, "", 0, tail.first_rows, runs, codec, len(tail.first_rows))
    newest = settings and settings.newest_summary
    return Changes(page, last_seq, first, settings, codec.summary(newest) if newest else None, owned)


class Asked(TypedDict):
    """What a watcher has had: see `read_news.lua`."""

    version: int | None
    erasures_base: str
    position: int | None
    retracted: int | None
    summaries: int | None
    live: str
    pieces: int


class News(NamedTuple):
    stored: scripts.LogNews
    rows: list[Row]
    heads: list[str]
    runs: list[Undone]
    summaries: list[Summary]


def read_news(handle: Handle, asked: Asked) -> Op[News | Literal["same"] | None]:
    found, codec = (yield from scripts.read_news(handle, **asked)), handle.backend.codec
    if not isinstance(found, scripts.LogNews):
        return found
    heads, runs = list(map(codec.row_head, found.rows)), list(map(codec.run, found.runs))
    return News(found, codec.rows(found.rows), heads, runs, list(map(codec.summary, found.summaries)))


def read_source(handle: Handle, position: int) -> Op[scripts.Source | None]:
    return scripts.read_source(handle, position=position)


def read_about(handle: Handle) -> Op[tuple[scripts.About, list[Row]] | None]:
    """With the first rows, if the script gave them."""
    about = yield from scripts.read_about(handle)
    return about and (about, handle.backend.codec.rows(about.rows))


def read_newest_summary(handle: Handle) -> Op[tuple[Summary, int] | None]:
    """With the size of all that it stands in for."""
    found, codec = (yield from scripts.read_summaries(handle, start=-1, last=-1)), handle.backend.codec
    return (codec.summary(found[0]), codec.covered_tokens(found[0])) if found else None


def read_stored_summaries(handle: Handle, start: int, last: int) -> Op[list[tuple[Summary, bytes]]]:
    """They count from 0, or back from -1. Each comes with its stored form."""
    found = yield from scripts.read_summaries(handle, start=start, last=last)
    return [(handle.backend.codec.summary(stored), stored) for stored in found]


def read_summary(handle: Handle, index: int = -1) -> Op[Summary | None]:
    found = yield from read_stored_summaries(handle, index, index)
    return found[0][0] if found else None


def summary_pages(handle: Handle) -> Pager[tuple[Summary, bytes]]:
    """Every summary in force, oldest first, each with its stored form."""
    start: int | None = 0

    def next_page() -> Op[list[tuple[Summary, bytes]] | None]:
        nonlocal start
        if start is None:
            return None
        found = yield from read_stored_summaries(handle, start, start + _SUMMARY_PAGE - 1)
        start = start + _SUMMARY_PAGE if len(found) == _SUMMARY_PAGE else None
        return found

    return next_page


def summaries(handle: Handle) -> Op[list[Summary]]:
    pages, found = summary_pages(handle), []
    while page := (yield from pages()):
        found += [summary for summary, _ in page]
    return found


def unchecked(handle: Handle, name: str, length: int) -> Pager[bytes]:
    """The first values of `messages`, `summaries` or `retractions`, read with no script, for `doctor`."""
    fetched, step = 0, 16

    def next_page() -> Op[list[bytes] | None]:
        nonlocal fetched, step
        if fetched >= length:
            return None
        stop, read = min(length, fetched + step), "ZRANGE" if name == "retractions" else "LRANGE"
        stored: list[bytes] = yield from handle.redis.send((read, handle.keys[name], fetched, stop - 1))
        fetched, step = stop, _next_length(stored)
        return stored

    return next_page


def with_archived(handle: Handle, name: str, length: int) -> Pager[bytes]:
    """As `unchecked`, for `messages` or `summaries` where some may be in the archive."""
    scan, start = Scan(handle, 0, length, length=256), 0

    def next_page() -> Op[list[bytes] | None]:
        nonlocal start
        if name == "messages":
            return page.stored if (page := (yield from scan.page())) else None
        first, start = start, min(length, start + _SUMMARY_PAGE)
        return (
            (yield from scripts.read_summaries(handle, start=first, last=start - 1))
            if first < start
            else None
        )

    return next_page
