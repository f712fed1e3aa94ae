"""Reading the log and the checkpoints, a page at a time."""

from bisect import bisect_right
from typing import NamedTuple

from memstore._errors import SessionNotFound
from memstore._ops.handle import Handle
from memstore._rows import Row, Run, decode_row, decode_run, decode_summary
from memstore._store.effects import Op, Pager
from memstore._values import Entry, Summary

_PAGE_BYTES = 2**20
_MOST_ROWS = 2000


class Page(NamedTuple):
    stamp: str
    """Changes whenever an entry is retracted or erased."""
    count_: int
    created: bytes
    runs: list[Run]
    raw: list[bytes]

    @property
    def epoch(self) -> str:
        return self.stamp.partition(" ")[0]

    def run_at(self, seq: int) -> Run | None:
        index = bisect_right(self.runs, seq, key=lambda run: run.start) - 1
        return self.runs[index] if index >= 0 and seq < self.runs[index].end else None

    def live_rows(self) -> list[Row]:
        rows = [decode_row(raw) for raw in self.raw]
        return [row for row in rows if not self.run_at(row.seq)] if self.runs else rows

    def next_length(self) -> int:
        """How many rows the next page may have, going by the size of these."""
        size = sum(map(len, self.raw)) or 1
        return max(1, min(_MOST_ROWS, 8 * len(self.raw), _PAGE_BYTES * len(self.raw) // size))


def read_page(handle: Handle, start: int, stop: int, *, rows: bool = True) -> Op[Page | None]:
    """The rows from `start` up to `stop`, or None if there is no such session."""
    read = ("LRANGE", handle.keys["messages"], start, stop - 1) if rows and start < stop else None
    answer = yield from handle.script("read_runs", {"start": start, "stop": stop}, then=read)
    if answer[0] == b"absent":
        return None
    _, stamp, count, created, runs = answer[:5]
    raw = answer[5][: max(0, count - start)] if read else []
    return Page(stamp.decode(), count, created, [decode_run(run) for run in runs], raw)


class Scan:
    """Reads forward, up to `stop` or to the end of the log as it was at the first page."""

    def __init__(self, handle: Handle, start: int = 0, stop: int | None = None, *, length: int = 32) -> None:
        self._handle = handle
        self._length = length
        self.position = start
        self.stop = stop
        self.first: Page | None = None

    @property
    def done(self) -> bool:
        return self.stop is not None and self.position >= self.stop

    def page(self) -> Op[Page | None]:
        if self.done:
            return None
        stop = self.position + self._length
        page = yield from read_page(
            self._handle, self.position, stop if self.stop is None else min(stop, self.stop)
        )
        if self.first and (page is None or page.created != self.first.created):
            raise SessionNotFound(
                f"session {self._handle.id!r} was deleted or expired while it was being read"
            )
        if page is None:
            self.stop = 0
            return None
        self.first = self.first or page._replace(raw=[])
        self.stop = page.count_ if self.stop is None else min(self.stop, page.count_)
        self.position += len(page.raw)
        self._length = page.next_length()
        return page

    def live_rows(self) -> Op[list[Row] | None]:
        page = yield from self.page()
        if page is None:
            return None
        if run := page.run_at(self.position):
            self.position = run.end
        return page.live_rows()


def history(handle: Handle, start: int, retracted: bool) -> Pager[Entry]:
    scan = Scan(handle, start)

    def live() -> Op[list[Entry] | None]:
        rows = yield from scan.live_rows()
        return None if rows is None else [row.entry() for row in rows]

    def everything() -> Op[list[Entry] | None]:
        page = yield from scan.page()
        if page is None:
            return None
        return [row.entry(retracted=page.run_at(row.seq) is not None) for row in map(decode_row, page.raw)]

    return everything if retracted else live


def read_raw_summaries(handle: Handle, start: int, last: int) -> Op[list[bytes]]:
    return list((yield from handle.script("read_summaries", {"start": start, "last": last}))[1])


def read_summaries(handle: Handle, start: int = 0, last: int = -1) -> Op[list[Summary]]:
    return [decode_summary(summary) for summary in (yield from read_raw_summaries(handle, start, last))]
