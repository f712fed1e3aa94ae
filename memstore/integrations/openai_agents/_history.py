"""The items for the next run: a context by the rules of `memstore._context`, made of the SDK's own items.

It has its own cuts, since reasoning items take room and may not be parted from what follows them,
while a context for Claude does not hold them at all.
"""

from collections.abc import Iterator
from itertools import accumulate, groupby

from memstore._blocks import is_prompt
from memstore._compaction.ranges import clean_places
from memstore._context.clip import water_level
from memstore._context.parts import checkpoint_item, omission_item, pins_item
from memstore._errors import ContextTooLarge, SessionNotFound
from memstore._ops.backward import Backward, Changed, newest, read_head
from memstore._ops.handle import Handle
from memstore._ops.log import Page, Scan, read_summaries
from memstore._ops.search import read_rows
from memstore._ops.sessions import Snapshot, require
from memstore._ops.staging import read_notes
from memstore._policy import policy_from_state, result_limit
from memstore._quoting import reminder_text
from memstore._rounds import boundary, shape_of
from memstore._rows import Row
from memstore._store.effects import Op
from memstore._text import text_of
from memstore.integrations.openai_agents._pieces import Piece, mended, pieces_of, said
from memstore.integrations.openai_agents._translate import Item

_OPENING_WITHIN = 16  # Entries. A prompt that comes later is not the opening request.
_PAGE = 64
_LEAST_PIECE = 40  # Tokens. With less for each, the newest pieces are clipped as one text.


def history(handle: Handle) -> Op[list[Item]]:
    while True:
        try:
            head = yield from read_head(handle)
            if head is None:
                return []
            pieces = yield from _Builder(handle, (yield from require(handle))).build(head)
            now = yield from read_head(handle)
            if now and now.stamp == head.stamp:
                return [piece.item for piece in pieces]
        except (Changed, SessionNotFound):
            pass


def latest(handle: Handle, limit: int) -> Op[list[tuple[Row, Item]]]:
    """The newest items of the log, summarised or not, oldest first."""
    policy = handle.policy or handle.backend.default_policy
    return newest(handle, limit, lambda row: [(row, p.item) for p in pieces_of(row, handle.agent, policy)])


def _size(pieces: list[Piece]) -> int:
    return sum(piece.tokens for piece in pieces)


class _Builder:
    def __init__(self, handle: Handle, snapshot: Snapshot) -> None:
        self._handle, self._snapshot = handle, snapshot
        self._policy = handle.policy or policy_from_state(snapshot.state)
        self._budget = int(self._policy.context_tokens / float(snapshot.state.get("scale", 1)))
        self._step = max(1, self._budget // 3)
        self._rows: list[Row] = []
        self._exact: list[list[Piece]] = []
        self._clipped: list[list[Piece]] = []
        """For each row, its pieces as stored, and with a huge output clipped."""
        self._opening: list[Piece] = []
        self._summary: list[Piece] = []
        self._pins: list[Piece] = []
        self._reminder: list[Piece] = []
        self._floor = self._folded = 0

    def build(self, head: Page) -> Op[list[Piece]]:
        yield from self._read_fixed_parts()
        backward = Backward(self._handle, head, self._floor, length=_PAGE)
        wanted, read = self._budget + self._step, 0
        while not backward.done and read <= wanted:
            likely = (wanted - read) * len(self._rows) // max(1, read)
            self._prepend((yield from backward.rows(likely + _PAGE)))
            read = sum(map(_size, self._clipped))
        if self._floor:
            yield from self._read_opening()

        for form in (self._exact, self._clipped) if backward.done else ():
            if _size(pieces := (yield from self._from(0, form, is_whole=True))) <= self._budget:
                return pieces
        if not self._floor:
            yield from self._read_opening()
        cut = 0
        after = [*accumulate(map(_size, reversed(self._clipped)), initial=0)][::-1]
        for cut in self._cuts():
            if after[cut] <= self._room:
                pieces = yield from self._from(cut, self._clipped)
                if _size(pieces) <= self._budget:
                    return pieces
        return (yield from self._squeezed(cut, is_whole=backward.done and not cut))

    @property
    def _room(self) -> int:
        return self._budget - _size(self._pins + self._reminder)

    def _pieces(self, row: Row) -> list[Piece]:
        return pieces_of(row, self._handle.agent, self._policy)

    def _read_fixed_parts(self) -> Op[None]:
        if number := self._snapshot.summaries:
            for summary in (yield from read_summaries(self._handle, number - 1, number - 1)):
                self._summary = [said(text_of(checkpoint_item(summary).message))]
                self._floor, self._folded = summary.end, summary.messages
        pins, reminder = yield from read_notes(self._handle)
        self._pins = [said(text_of(item.message))] if (item := pins_item(pins)) else []
        self._reminder = [said(reminder_text(reminder))] if reminder else []

    def _read_opening(self) -> Op[None]:
        """The system messages that start the log, and its first prompt."""
        scan, seen = Scan(self._handle, length=2), 0
        while seen < _OPENING_WITHIN and (rows := (yield from scan.live_rows())) is not None:
            for row in rows[: _OPENING_WITHIN - seen]:
                pieces, seen = self._pieces(row), seen + 1
                if pieces and is_prompt(row.message):
                    self._opening += pieces
                    return
                if row.message["role"] == "system":
                    self._opening += pieces

    def _prepend(self, rows: list[Row]) -> None:
        exact, limit = [self._pieces(row) for row in rows], result_limit(self._policy)
        self._rows[:0], self._exact[:0] = rows, exact
        self._clipped[:0] = [[piece.with_output_within(limit) for piece in pieces] for pieces in exact]

    def _cuts(self) -> Iterator[int]:
        """Each cell of the log's token total offers one place, so a cut moves rarely and the prompt
        cache hits. Every later place follows, up to the newest round's."""
        rows = self._rows
        shapes = [shape_of(row.message) for row in rows]
        places = [index for index in clean_places(rows, shapes) if not shapes[index].results]
        best = 0
        for _, cell in groupby(places, lambda index: rows[index - 1].total // self._step):
            yield (best := max(cell, key=lambda index: boundary(shapes[index - 1], shapes[index])))
        yield from (index for index in places if index > best)

    def _head(self, cut: int, *, is_whole: bool, room: int) -> Op[list[Piece]]:
        """What goes before the row at `cut`. The opening and the prompt share `room`."""
        first = self._rows[cut] if cut < len(self._rows) else None
        if is_whole and not self._summary:
            return self._pins
        opening = [piece for piece in self._opening if not first or piece.seq < first.seq]
        prompt: list[Piece] = []
        if first and not is_prompt(first.message) and first.prompt > (opening[-1].seq if opening else -1):
            for row in (yield from read_rows(self._handle, [first.prompt])):
                prompt = self._pieces(row)
        level = water_level([piece.tokens for piece in opening + prompt], room)
        live = self._snapshot.number("count") - self._snapshot.number("retracted")
        shown = len(self._rows) - cut + sum(piece.seq >= self._floor for piece in opening + prompt)
        omitted = 0 if is_whole else live - self._folded - shown
        return [
            *(piece.clipped(level) for piece in opening),
            *self._pins,
            *(piece.clipped(self._room // 2) for piece in self._summary),
            *([said(text_of(omission_item(omitted).message))] if omitted > 0 else []),
            *(piece.clipped(level) for piece in prompt),
        ]

    def _from(self, cut: int, form: list[list[Piece]], *, is_whole: bool = False) -> Op[list[Piece]]:
        head = yield from self._head(cut, is_whole=is_whole, room=self._room // 3)
        tail = [piece for pieces in form[cut:] for piece in pieces]
        return head + mended(tail, is_cut=bool(self._floor) or not is_whole) + self._reminder

    def _squeezed(self, cut: int, *, is_whole: bool) -> Op[list[Piece]]:
        """Even the newest round is too large, so it is told as text, clipped."""
        head = yield from self._head(cut, is_whole=is_whole, room=self._room // 4)
        room = self._budget - _size(head + self._reminder)
        tail = [said(f"{p.role}: {p.text}", p.seq) for pieces in self._exact[cut:] for p in pieces if p.text]
        level = max(_LEAST_PIECE, water_level([piece.tokens for piece in tail], room))
        told = said("\n".join(piece.clipped(level).text for piece in tail)).clipped(room)
        if told.tokens > room:
            raise ContextTooLarge(
                f"the pins and reminder take {self._budget - self._room:,} tokens, which leaves no room "
                f"for the conversation in a budget of {self._policy.context_tokens:,}; "
                "raise Policy.context_tokens or shorten them"
            )
        return [*head, *([told] if tail else []), *self._reminder]
