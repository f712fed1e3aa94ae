"""One agent's cached picture of a session, and the reads that keep it current."""

from collections.abc import Iterable

from memstore._blocks import is_prompt
from memstore._context.copier import Copier
from memstore._context.draft import Renderer
from memstore._context.frame import Frame
from memstore._context.items import UNSTORED, Item, item_from_row
from memstore._context.parts import Head, checkpoint_item, pins_item
from memstore._context.preamble import Preamble
from memstore._context.window import Loaded, Window
from memstore._ops.handle import Handle
from memstore._ops.log import Page, Scan, read_page, read_summaries
from memstore._ops.sessions import as_dict
from memstore._policy import policy_from_state
from memstore._quoting import reminder_text
from memstore._rows import Row, decode_row, decode_summary, row_mark
from memstore._store.effects import Op
from memstore._values import Summary

_OPENING_WITHIN = 64  # Messages. A prompt that comes later is not the opening request.
_MOST_HOPS = 64  # Prompts that were retracted, or are another agent's mail, on the way to a turn's own.
_CALLS_WITHIN = 64  # Rows before a cut in which the call of a result after it is looked for.
_LONGEST_CATCH_UP = 512  # Rows. With more, reading back from the tail is cheaper.


class Vanished(Exception):
    """The session was deleted, or rewritten by a failover, between two reads."""


class Checkpoint:
    """The summary that a context starts from: the one at `number`, counting from 1, or none at 0."""

    def __init__(self, number: int = 0, summary: Summary | None = None) -> None:
        self.number = number
        self.end = summary.end if summary else 0
        self.messages = summary.messages if summary else 0
        self.item = checkpoint_item(summary) if summary else None


class View:
    def __init__(self, handle: Handle) -> None:
        self._agent = handle.agent
        self.policy = handle.policy or handle.backend.default_policy
        self.state: dict[str, str] = {}
        self.scale = 1.0
        self.last_seq = -1
        self.pins: Item | None = None
        self.reminder: Item | None = None
        self.newest = Checkpoint()
        self._forget_rows("", 0)

    def _forget_rows(self, stamp: str, count: int) -> None:
        self.stamp, self.count, self._mark = stamp, count, ""
        self.window = Window(count)
        self.renderer = Renderer()
        self.copier = Copier()
        self._frame: Frame | None = None
        self.recalled: tuple[object, Item | None] = (None, None)
        self.leading: list[Item] = []
        """The system messages that start the log."""
        self.lead_rows = self.lead_end = 0
        self.opening: Item | None = None
        self.heads: dict[object, Head] = {}
        self._older: Checkpoint | None = None
        self._start_read = 0
        self._start_rows = 0
        self._prompts: dict[int, Item | None] = {}
        self._calls: tuple[object, list[Item]] = (None, [])
        self._page_length = 64

    @property
    def size(self) -> int:
        """Roughly the bytes held: each message as objects, as JSON and in its last rendering."""
        load = self.window.load_from(0)
        size = load.size + (self._frame.preamble.size if self._frame else 0)
        for item in (
            *self.leading,
            self.opening,
            self.pins,
            self.reminder,
            self.newest.item,
            *self._prompts.values(),
        ):
            if item:
                size += len(item.json)
        return 3 * size + 1500 * load.messages + 200 * len(self.window.unseen)

    def frame_for(self, arguments: bytes, prefill: bool) -> Frame:
        frame = self._frame
        if not (frame and frame.preamble.is_for(arguments, self.leading) and frame.prefill == prefill):
            preamble = Preamble(arguments, self.leading, self.policy.context_tokens)
            frame = self._frame = Frame(self.policy, self.scale, preamble, self.pins, self.reminder, prefill)
        return frame

    def _load(self, rows: Iterable[Row]) -> list[Loaded]:
        return [Loaded(row.seq, *item_from_row(row, self._agent, self.policy)) for row in rows]

    def refresh(self, handle: Handle) -> Op[None]:
        """Catch up with the session. When little has changed, that is one round trip."""
        known = {
            "stamp": self.stamp,
            "revision": self.state.get("revision"),
            "count": self.count,
            "mark": self._mark,
        }
        answer = yield from handle.script("read_view", known)
        if answer[0] == b"absent":
            if self.state:
                raise Vanished
            return
        _, stamp, count, self.last_seq, holds, raw, settings = answer
        if settings:
            policy = self.policy
            self._take_settings(handle, *settings)
            holds = holds and policy == self.policy

        if not holds or count - self.count > _LONGEST_CATCH_UP:
            self._forget_rows(stamp.decode(), count)
            if count:
                yield from self.load_earlier(handle)
        elif raw:
            self.window.append(self._load(map(decode_row, raw)))
            self.count, self._mark = count, row_mark(raw[-1])
        elif count > self.count:
            page = yield from self._page(handle, self.count, count)
            self.window.append(self._load(page.live_rows()))
            self.count, self._mark = count, row_mark(page.raw[-1])
        if self.opening is None and self._start_rows < _OPENING_WITHIN and self._start_read < count:
            yield from self._read_start(handle)

    def _take_settings(
        self,
        handle: Handle,
        state: list[bytes],
        summaries: int,
        newest: bytes,
        pins: list[bytes],
        reminder: bytes,
    ) -> None:
        self.state = as_dict(state)
        self.policy = handle.policy or policy_from_state(self.state)
        self.scale = float(self.state.get("scale", 1))
        self.pins = pins_item(as_dict(pins))
        self.reminder = (
            Item({"role": "system", "content": reminder_text(reminder.decode())}) if reminder else None
        )
        if summaries != self.newest.number:
            self._older = self.newest
        self.newest = Checkpoint(summaries, decode_summary(newest) if newest else None)
        self._frame = None
        self.heads.clear()

    def _page(self, handle: Handle, start: int, stop: int) -> Op[Page]:
        page = yield from read_page(handle, start, stop)
        if page is None or page.created.decode() != self.state["created"] or len(page.raw) < stop - start:
            raise Vanished
        return page

    def load_earlier(self, handle: Handle, floor: int | None = None) -> Op[None]:
        stop = self.window.start
        floor = min(self.newest.end, stop - 1) if floor is None else floor
        start = max(floor, stop - self._page_length)
        page = yield from self._page(handle, start, stop)
        if stop == self.count:
            self._mark = row_mark(page.raw[-1])
        self._page_length = max(page.next_length(), min(self._page_length, 8))
        run = page.run_at(start)
        self.window.prepend(run.start if run else start, self._load(page.live_rows()))

    def _read_start(self, handle: Handle) -> Op[None]:
        """Find the leading system messages and the opening request."""
        scan = Scan(handle, self._start_read, self.count, length=2)
        while (
            not self.opening
            and self._start_rows < _OPENING_WITHIN
            and (rows := (yield from scan.live_rows())) is not None
        ):
            for row, loaded in zip(rows, self._load(rows), strict=True):
                if row.message["role"] == "system" and not self._start_rows:
                    self.lead_rows, self.lead_end = self.lead_rows + 1, row.seq + 1
                    self.leading = self.leading + ([loaded.item] if loaded.item else [])
                elif not self.opening and self._start_rows < _OPENING_WITHIN:
                    self._start_rows += 1
                    self.opening = loaded.item if loaded.item and loaded.item.shape.prompt else None
        self._start_read = scan.position
        self.heads.clear()

    def checkpoints(self, handle: Handle) -> Op[list[Checkpoint]]:
        """The newest checkpoint, after the one that a turn in progress has been using, if that is older."""
        items = self.window.items
        if not (self.newest.number and items and (items[-1].shape.results or items[-1].paused)):
            return [self.newest]
        number = next((item.summaries for item in items[:-33:-1] if item.role == "assistant"), None)
        if number is None or number >= self.newest.number:
            return [self.newest]
        if self._older is None or self._older.number != number:
            found = (yield from read_summaries(handle, number - 1, number - 1)) if number else [None]
            if not found:
                raise Vanished
            self._older = Checkpoint(number, found[0])
        return [self._older, self.newest]

    def calls_before(self, handle: Handle, seq: int, ids: frozenset[str]) -> Op[list[Item]]:
        """The newest calls with these ids from shortly before `seq`, each without the rest of its message."""
        if self._calls[0] != (seq, ids):
            page = yield from self._page(handle, max(0, seq - _CALLS_WITHIN), seq)
            found, wanted = [], set(ids)
            for _, item, _ in reversed(self._load(page.live_rows())):
                if item and (here := wanted.intersection(item.shape.calls)):
                    wanted -= here
                    found.append(
                        item.revised([b for b in item.blocks if b["type"] == "tool_use" and b["id"] in here])
                    )
            self._calls = (seq, ids), found[::-1]
        return self._calls[1]

    def prompt_before(self, handle: Handle, seq: int) -> Op[Item | None]:
        """Follow the chain of prompts back from `seq` to the first that this agent sees."""
        if seq not in self._prompts:
            self._prompts = dict(list(self._prompts.items())[-2:])
            self._prompts[seq] = yield from self._follow_prompts(handle, seq)
        return self._prompts[seq]

    def _follow_prompts(self, handle: Handle, seq: int) -> Op[Item | None]:
        for _ in range(_MOST_HOPS):
            if seq == UNSTORED:
                break
            page = yield from self._page(handle, seq, seq + 1)
            row = decode_row(page.raw[0])
            if run := page.run_at(seq):
                seq = run.start - 1
                continue
            if is_prompt(row.message) and (item := self._load([row])[0].item):
                return item
            seq = row.prompt
        return None
