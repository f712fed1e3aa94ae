"""Reading the log from its end, a page at a time."""

import contextlib
from collections.abc import Callable
from typing import TypeVar

from memstore._ops.handle import Handle
from memstore._ops.log import Page, read_page
from memstore._rows import Row, decode_row
from memstore._store.effects import Op

T = TypeVar("T")


class Changed(Exception):
    """Something was retracted or erased between two reads."""


class Backward:
    """Reads the log that `head` describes, down to `floor`. Raises `Changed` rather than mix two logs."""

    def __init__(self, handle: Handle, head: Page, floor: int = 0, *, length: int = 8) -> None:
        self._handle, self._stamp, self._floor, self._length = handle, head.stamp, floor, length
        self._position = head.count_

    @property
    def done(self) -> bool:
        return self._position <= self._floor

    def rows(self, most: int = 2**40, *, retracted: bool = False) -> Op[list[Row]]:
        """The page before the last one read, oldest first."""
        start = max(self._floor, self._position - min(most, self._length))
        page = yield from read_page(self._handle, start, self._position)
        if page is None or page.stamp != self._stamp or len(page.raw) < self._position - start:
            raise Changed
        run = None if retracted else page.run_at(start)
        self._position, self._length = run.start if run else start, page.next_length()
        return [decode_row(raw) for raw in page.raw] if retracted else page.live_rows()


def read_head(handle: Handle) -> Op[Page | None]:
    """The log's length and stamp, with no rows."""
    return read_page(handle, 0, 0, rows=False)


def newest(handle: Handle, limit: int, values_of: Callable[[Row], list[T]]) -> Op[list[T]]:
    """The last `limit` values that the live rows give, oldest first."""
    while head := (yield from read_head(handle)):
        found: list[T] = []
        backward = Backward(handle, head, length=min(limit, 64))
        with contextlib.suppress(Changed):
            while len(found) < limit and not backward.done:
                found[:0] = [value for row in (yield from backward.rows()) for value in values_of(row)]
            return found[-limit:]
    return []
