"""The newest stretch of a log as items, and the places at which a context may start in it.

Every answer depends only on the items from a little before the place that it names. So a cache
that has loaded more than another still gives the same context.
"""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from operator import attrgetter, sub
from typing import NamedTuple

from memstore._context.items import Item
from memstore._context.seen import Unseen
from memstore._messages.rounds import Boundary, boundary, pair_calls

_SEQ = attrgetter("seq")
_OFFSET = attrgetter("offset")
_LOOKAHEAD = 8
_LONGEST_ROUND = 256


class Load(NamedTuple):
    """The measures that a request is limited in."""

    tokens: int = 0
    messages: int = 0
    calls: int = 0
    text_bytes: int = 0
    media_bytes: int = 0
    images: int = 0

    def plus(self, item: Item) -> "Load":
        tokens, messages, calls, text_bytes, media_bytes, images = self
        return Load(
            tokens + item.tokens,
            messages + 1,
            calls + len(item.shape.calls),
            text_bytes + max(0, item.size - item.media_bytes),
            media_bytes + item.media_bytes,
            images + item.images,
        )

    @property
    def size(self) -> int:
        return self.text_bytes + self.media_bytes


_TEXT_BYTES = Load._fields.index("text_bytes")
_CAPS = range(
    1, _TEXT_BYTES + 1
)  # The measures that cut a context. Images and documents give way by themselves.


class Window:
    """The loaded items, with running totals of their `Load`."""

    def __init__(self, start: int) -> None:
        self._start_at(start)

    def _start_at(self, start: int) -> None:
        self.start = start
        """Every live row from this seq on is loaded."""
        self.items: list[Item] = []
        self.unseen: list[Unseen] = []
        self._sums: list[tuple[int, ...]] = [Load()]
        self.prompt: Item | None = None
        """The newest item that starts a turn."""
        self.measured: Item | None = None
        """The newest reply whose usage is known."""
        self.api_summary: Item | None = None
        self.unmeasured_thinking: Item | None = None
        self._code_calls: set[str] = set()
        """The calls that the server's code has made, until their results come."""
        self._has_calls = False

    def append(self, rows: Iterable[Item | Unseen]) -> None:
        items, sums = self.items, self._sums
        tokens, messages, calls, text_bytes, media_bytes, images = sums[-1]
        for item in rows:
            if isinstance(item, Unseen):
                self._pass_over(item)
                continue
            _, is_prompt, made, results = item.shape
            if results and (self._code_calls or item.unclipped):
                item = self._as_answer(item)
            items.append(item)
            if item.is_plain:  # As `Load.plus`.
                tokens, messages, calls = tokens + item.tokens, messages + 1, calls + len(made)
                text_bytes += item.size
            else:
                tokens, messages, calls, text_bytes, media_bytes, images = Load._make(sums[-1]).plus(item)
            sums.append((tokens, messages, calls, text_bytes, media_bytes, images))
            if is_prompt:
                if not item.is_mail or self.starts_a_turn(len(items) - 1):
                    self.prompt = item
            elif made or item.measured or item.thinks or item.has_api_summary:
                self._note_reply(item)

    def _pass_over(self, unseen: Unseen) -> None:
        """Others' mail piles up as one count."""
        last = self.unseen[-1] if self.unseen else None
        if (
            last
            and not (last.repairs or unseen.repairs)
            and not (self.items and self.items[-1].seq > last.seq)
        ):
            self.unseen[-1] = last._replace(rows=last.rows + unseen.rows)
        else:
            self.unseen.append(unseen)

    def _note_reply(self, item: Item) -> None:
        if item.measured:
            self.measured = item
        elif item.thinks and item.fingerprint:
            self.unmeasured_thinking = item
        if item.has_api_summary:
            self.api_summary = item
        if item.shape.calls:
            self._has_calls = True
            if self._code_calls or item.code_calls:
                self._code_calls = self._code_calls.difference(item.shape.calls).union(item.code_calls)

    def _as_answer(self, item: Item) -> Item:
        if calls := self._code_calls.intersection(item.shape.results):
            self._code_calls -= calls
            return item.for_code(calls)
        if self._has_calls and item.unclipped and not item.unclipped.native:
            return item.but(unclipped=None)  # No code waits for it, so it need not be held.
        return item

    def starts_a_turn(self, index: int) -> bool:
        """Mail does only if it comes between turns."""
        item = self.items[index]
        return item.shape.prompt and not (item.is_mail and index and not self.items[index - 1].ends_a_turn)

    def prepend(self, start: int, rows: list[Item | Unseen]) -> None:
        items, unseen = self.items, self.unseen
        self._start_at(start)
        self.append(rows + items if items else rows)
        self.unseen += unseen

    def forget_before(self, seq: int) -> None:
        if seq > self.start:
            index = self.index_of(seq)
            del self.items[:index], self._sums[:index], self.unseen[: bisect_left(self.unseen, seq, key=_SEQ)]
            self.start = seq

    def forget_beyond(self, tokens: int) -> None:
        """Keep about the newest `tokens`, once there are twice as many."""
        if self.load_from(0).tokens > 2 * tokens and len(self.items) > 2 * _LONGEST_ROUND:
            index = min(self.earliest_within(0, tokens), len(self.items) - _LONGEST_ROUND - 2 * _LOOKAHEAD)
            self.forget_before(self.items[index].seq)

    def index_of(self, seq: int) -> int:
        """The index of the first item at or after `seq`."""
        return bisect_left(self.items, seq, key=_SEQ)

    def load_from(self, index: int) -> Load:
        return Load._make(map(sub, self._sums[-1], self._sums[index]))

    def earliest_within(self, measure: int, limit: int) -> int:
        """The first index from which one measure, given by its place in `Load`, is within `limit`."""
        index = bisect_left(self._sums, self._sums[-1][measure] - limit, key=lambda load: load[measure])
        return min(index, len(self.items))

    def reaches(self, floor: int, room: int, step: int) -> bool:
        """Whether enough is loaded to choose a cut for `room` tokens."""
        if self.start <= floor:
            return True
        newest = self.newest_round(0)
        if newest <= _LOOKAHEAD and self.results_without_calls(newest):
            return False  # Its calls may be a little further back.
        index = min(self.earliest_within(0, room), newest)
        return index > 0 and self.items[0].offset // step < self.items[index - 1].offset // step

    def newest_round(self, first: int) -> int:
        """The latest index at which a context may start."""
        items = self.items
        lowest = max(first, len(items) - _LONGEST_ROUND)
        index = len(items) - 1
        while index > lowest and (items[index].shape.results or items[index].continues):
            index -= 1
        for earlier in range(index, max(lowest, index - _LOOKAHEAD) - 1, -1):
            if not self._parts_a_call(earlier):
                index = earlier
                break
        while index > lowest and items[index - 1].leads:
            index -= 1
        for _ in range(2):  # The user messages before it, unless they are many.
            if (
                index > lowest
                and items[index - 1].shape.role != "assistant"
                and not items[index - 1].shape.results
            ):
                index -= 1
        return max(index, first)

    def cuts(self, floor: int, limits: Load, step: int) -> Iterator[int]:
        """Indexes to start at, best first. The last is the newest round's, which may not fit.

        The log's token total is divided into cells of `step`, and each cell offers one place. So the
        cut moves rarely and far, and does not depend on when a context was last built.
        """
        first = self.index_of(floor)
        fitting = max(first, self.earliest_within(0, limits.tokens))
        capped = self._cut_for_caps(first, fitting, limits)
        tried = -1
        if self.start <= floor and fitting == capped == first:
            yield (tried := first)
        last = self.newest_round(first)
        for place in self._cell_places(first, fitting, capped, step):
            if tried < place <= last:
                yield (tried := place)
        for place in range(max(tried + 1, fitting, capped), last):
            if self._rank(place, first) > Boundary.NONE:
                yield place
        if tried < last:
            yield last

    def _cell_places(self, first: int, fitting: int, capped: int, step: int) -> Iterator[int]:
        items = self.items
        if capped > first and fitting == first:
            yield capped
        if fitting >= len(items):
            return
        start = bisect_left(items, items[fitting].offset // step * step, lo=first, key=_OFFSET)
        while start < len(items):
            stop = bisect_left(items, (items[start].offset // step + 1) * step, lo=start + 1, key=_OFFSET)
            place = self._best_place(range(start, stop), first)
            if place is None and stop - start > _LOOKAHEAD:  # Calls overlap all through the cell.
                place = next(
                    (i for i in range(start + 1, stop) if not (items[i].shape.results or items[i].continues)),
                    None,
                )
            if place is not None and place >= fitting:
                yield max(place, capped)
            start = stop

    def _cut_for_caps(self, first: int, fitting: int, limits: Load) -> int:
        """Where the limits other than tokens put the cut, on a grid of seqs."""
        cut, total = first, self.load_from(fitting)
        for measure in _CAPS:
            if total[measure] > limits[measure]:
                index = min(self.earliest_within(measure, limits[measure]), len(self.items) - 1)
                grid = max(1, min(limits[measure] // 3, 64)) if measure != _TEXT_BYTES else 1
                index = self.index_of(-(-self.items[index].seq // grid) * grid)
                near = range(index, min(index + 3, len(self.items)))
                cut = max(cut, self._best_place(near, first) or self._next_place(index, first))
        return cut

    def _next_place(self, index: int, first: int) -> int:
        return next((i for i in range(index, len(self.items)) if self._rank(i, first)), len(self.items))

    def _best_place(self, indexes: range, first: int) -> int | None:
        best, best_rank = None, Boundary.NONE
        for index in indexes:
            if index > first and boundary(self.items[index - 1].shape, self.items[index].shape) > best_rank:
                rank = self._rank(index, first)
                if rank > best_rank:
                    best, best_rank = index, rank
                if rank == Boundary.TURN:
                    break
        return best

    def _rank(self, index: int, first: int) -> Boundary:
        if (
            index <= first
            or self.items[index].continues
            or self.items[index - 1].leads
            or self._parts_a_call(index)
        ):
            return Boundary.NONE
        return boundary(self.items[index - 1].shape, self.items[index].shape)

    def _parts_a_call(self, index: int) -> bool:
        return bool(self.results_without_calls(index, _LOOKAHEAD))

    def results_without_calls(self, index: int, within: int = 4 * _LOOKAHEAD) -> frozenset[str]:
        """The ids of the results soon after `index` whose calls are not after it."""
        items = self.items[index : index + within]
        pairs = pair_calls([item.shape for item in items])
        return frozenset(call_id for at, call_id, call in pairs if call is None and not items[at].other_agent)
