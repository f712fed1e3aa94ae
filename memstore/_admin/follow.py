"""Following the end of a log."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from memstore._errors import SessionNotFound
from memstore._redis.effects import Op
from memstore._redis.rows import Undone
from memstore._sessions.handle import Handle
from memstore._sessions.log import END, Page, read_page
from memstore._values import Entry


@dataclass(frozen=True)
class Change:
    """Something happened to entries that may have been shown. A redaction does not say to which."""

    event: Literal["retracted", "redacted"]
    start: int | None = None
    end: int | None = None


class Follower:
    """Is asked again and again for what is new."""

    def __init__(self, handle: Handle) -> None:
        self._handle = handle
        self._seen: Page | None = None
        self._start = self.position = self.count = 0
        self._runs: list[Undone] = []
        self._length = 32

    def _read(self, start: int, stop: int, most: int = 0) -> Op[Page]:
        page = yield from read_page(self._handle, start, stop, most)
        if page is None or (self._seen and page.created != self._seen.created):
            raise SessionNotFound(f"session {self._handle.id!r} has been deleted or has expired")
        return page

    def start_before(self, wanted: int) -> Op[None]:
        """Go to where the last `wanted` live entries begin."""
        self._seen = yield from self._read(0, 0)
        start = self.count = self._seen.count
        while wanted and start:
            earlier = max(0, start - wanted)
            page = yield from self._read(earlier, start)
            wanted -= start - earlier - sum(min(r.end, start) - max(r.start, earlier) for r in page.runs)
            start = run.start if (run := page.run_at(earlier)) else earlier
        self._start = self.position = start

    def step(self) -> Op[list[Entry | Change]]:
        """What has changed among the entries passed so far, or else the next page of new ones."""
        assert self._seen is not None
        page = yield from self._read(self.position, END, self._length)
        if page.stamp != self._seen.stamp:
            return list((yield from self._changes(self._seen)))
        self.position += len(page.stored)
        self._runs += [Undone(r.start, min(r.end, self.position)) for r in page.runs if page.stored]
        self.count, self._length = page.count, max(32, page.next_length())
        return [row.entry() for row in page.live_rows()]

    def _changes(self, before: Page) -> Op[list[Change]]:
        now = self._seen = yield from self._read(self._start, self.position)
        changes = [Change("redacted")] if now.epoch != before.epoch else []
        runs = [Undone(max(r.start, self._start), min(r.end, self.position)) for r in now.runs]
        changes += [Change("retracted", start, end) for start, end in _without(runs, self._runs)]
        self._runs, self.count = runs, now.count
        return changes


def _without(runs: list[Undone], known: list[Undone]) -> Iterator[tuple[int, int]]:
    """The parts of `runs` outside `known`. Both rise."""
    index = 0
    for run in runs:
        start = run.start
        while index < len(known) and known[index].start < run.end:
            if start < known[index].start:
                yield start, known[index].start
            start, index = max(start, known[index].end), index + 1
        if start < run.end:
            yield start, run.end
