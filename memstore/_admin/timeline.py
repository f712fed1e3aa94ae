"""How large each request of a conversation was, gathered in one pass and in a fixed amount of memory."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, cast

from memstore._messages.validate import Prepared
from memstore._sessions.usage import usage_of
from memstore._values import Entry, Summary

MOST_COLUMNS = 400

Mark = Literal["retracted", "redacted", "set aside"]


def marks_of(entry: Entry) -> list[Mark]:
    marks: dict[Mark, bool] = {
        "retracted": entry.retracted,
        "redacted": entry.redacted,
        "set aside": entry.set_aside,
    }
    return [mark for mark, applies in marks.items() if applies]


class Request(NamedTuple):
    """What the reply at `seq` answered. The greater of two is the one to plot."""

    is_measured: bool
    tokens: int
    seq: int


@dataclass
class Column:
    """The entries from `start` up to `stop`."""

    start: int
    stop: int
    largest: Request | None = None
    input_tokens: int = 0
    cached_tokens: int = 0
    summaries: range = range(0)
    """The numbers, from 1, of the summaries that came into force here."""
    marks: set[Mark] = field(default_factory=set)


class Timeline:
    """Is given the first `count` entries in order, retracted ones too, and then `finish`.

    `summaries` come oldest first, each with the size of all that it stands in for. An estimate goes by
    those, and by the `budget` and `overhead` of today, since earlier ones are not stored.
    """

    def __init__(
        self, count: int, summaries: Iterator[tuple[Summary, int]], budget: int, overhead: int
    ) -> None:
        self.count, self.width = count, max(1, -(-count // MOST_COLUMNS))
        self.columns = [
            Column(start, min(count, start + self.width)) for start in range(0, count, self.width)
        ]
        self.marks: Counter[Mark] = Counter()
        self.newest_marked: dict[Mark, int] = {}
        self.replies = self.measured = 0
        self._summaries, self._coming, self._number = summaries, next(summaries, None), 0
        self._budget, self._size, self._saved = budget, overhead, 0

    def add(self, entry: Entry) -> None:
        column = self.columns[entry.seq // self.width]
        self._take_summaries(column, entry.seq, entry.at)
        for mark in marks_of(entry):
            column.marks.add(mark)
            self.marks[mark] += 1
            self.newest_marked[mark] = entry.seq
        if entry.message.get("role") == "assistant":
            self._add_reply(column, entry)
        self._size += 0 if entry.retracted else entry.tokens

    def finish(self) -> None:
        if self.columns:
            self._take_summaries(self.columns[-1], self.count, float("inf"))

    def _take_summaries(self, column: Column, seq: int, at: float) -> None:
        while self._coming and self._coming[0].end <= seq and self._coming[0].at <= at:
            summary, covered = self._coming
            self._saved, self._number = covered - summary.tokens, self._number + 1
            column.summaries = range(column.summaries.start or self._number, self._number + 1)
            self._coming = next(self._summaries, None)

    def _add_reply(self, column: Column, entry: Entry) -> None:
        request = Request(False, max(0, min(self._budget, self._size - self._saved)), entry.seq)
        if usage := usage_of(cast(Prepared, entry)):  # It reads `reply` and `message`, which both have.
            column.input_tokens += usage.tokens
            column.cached_tokens += usage.cached
            if usage.is_the_context:
                request = Request(True, usage.tokens, entry.seq)
        self.replies += 1
        self.measured += request.is_measured
        column.largest = max(request, column.largest or request)
