"""One agent's cached picture of a session, and the reads that keep it current."""

from collections.abc import Iterable

from memstore._context.fit.budget import Budget
from memstore._context.fit.cuts import Loaded, Window
from memstore._context.fit.layout import Head, pins_item, stored_summary_item
from memstore._context.items import UNSTORED, Item, without_marker
from memstore._context.preamble import Preamble
from memstore._context.render import Renderer
from memstore._context.request import Copier
from memstore._context.seen import item_from_row
from memstore._messages.blocks import calls_in, is_prompt
from memstore._messages.text import reminder_text
from memstore._redis.effects import Op
from memstore._redis.rows import Row
from memstore._redis.scripts import Settings
from memstore._redis.state import State
from memstore._sessions.handle import Handle
from memstore._sessions.log import Page, Scan, read_changes, read_page, read_rows, read_summary
from memstore._sessions.tool_changes import changes_in, listed_seqs, net_changes
from memstore._values import Summary

OPENING_WITHIN = 64  # Messages. A prompt that comes later is not the opening request.
_MOST_HOPS = 64  # Reads on the way to a turn's own prompt, past retracted ones and mail.
_HOP_ROWS = 128
_CALLS_WITHIN = 64  # Rows before a cut in which the call of a result after it is looked for.
_LONGEST_CATCH_UP = 512  # Rows. With more, reading back from the tail is cheaper.


class Vanished(Exception):
    """The session was deleted, or rewritten by a failover, between two reads."""


class Start:
    """The summary that a context starts from: the one at `number`, counting from 1, or none at 0."""

    def __init__(self, number: int = 0, summary: Summary | None = None) -> None:
        self.number = number
        self.end = summary.end if summary else 0
        self.messages = summary.messages if summary else 0
        self.item = stored_summary_item(summary) if summary else None


class SessionCache:
    """The newest rows as items, the notes and the newest summary. One operation at a time has it."""

    def __init__(self, handle: Handle, native: str | None) -> None:
        self._agent, self.native, self._aside = handle.agent, native, handle.aside
        self.policy = handle.backend.default_policy
        self.state: State | None = None
        self.scale = 1.0
        self.last_seq = -1
        self.pins: Item | None = None
        self.reminder: Item | None = None
        self.newest = Start()
        self._tool_change_seqs: list[int] = []
        self._forget_rows("", 0)

    def _forget_rows(self, stamp: str, count: int) -> None:
        self.stamp, self.count, self._head = stamp, count, ""
        self.window = Window(count)
        self.renderer = Renderer()
        self.copier = Copier()
        self._budget: Budget | None = None
        self.recalled: tuple[object, Item | None] = (None, None)
        self.leading: list[Item] = []
        """The system messages that start the log."""
        self.lead_rows = self.lead_end = 0
        self.opening: Item | None = None
        self.heads: dict[object, Head] = {}
        self.needs_the_note: object = None
        self._older: Start | None = None
        self._start_read = 0
        self._start_rows = 0
        self._prompts: dict[int, Item | None] = {}
        self._calls: tuple[object, list[Item]] = (None, [])
        self._standing: tuple[list[int], list[Item]] = ([], [])
        self._page_length = 64

    @property
    def size(self) -> int:
        """Roughly the bytes held: each message as objects, as JSON and in its last rendering."""
        load = self.window.load_from(0)
        size = load.size + (self._budget.preamble.size if self._budget else 0)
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

    def budget_for(self, arguments: bytes, prefill: bool, model: str | None) -> Budget:
        budget = self._budget
        is_same = budget and budget.prefill == prefill and budget.model == model
        if not (budget and is_same and budget.preamble.is_for(arguments, self.leading)):
            preamble = Preamble(arguments, self.leading, self.policy.context_tokens, bool(self.native))
            budget = self._budget = Budget(
                self.policy, self.scale, preamble, self.pins, self.reminder, prefill, model
            )
        return budget

    def _load(self, rows: Iterable[Row]) -> list[Loaded]:
        agent, policy, native, aside = self._agent, self.policy, self.native, self._aside
        return [
            Loaded(
                row.seq,
                *item_from_row(row, agent, policy, native, aside.get((row.seq, row.id), ()) if aside else ()),
            )
            for row in rows
        ]

    def refresh(self, handle: Handle) -> Op[None]:
        """Catch up with the session. When little has changed, that is one round trip."""
        changes = yield from read_changes(handle, self.stamp, self.state, self.count, self._head)
        if changes is None:
            if self.state:
                raise Vanished
            self.policy = handle.policy_for(None)
            return
        page, self.last_seq, holds = changes.page, changes.last_seq, changes.cache_holds
        if changes.settings:
            policy = self.policy
            self._take_settings(handle, changes.settings, changes.newest_summary)
            holds = holds and policy == self.policy

        count = page.count
        if not holds or count - self.count > _LONGEST_CATCH_UP:
            self._forget_rows(page.stamp, count)
            if count:
                yield from self.load_earlier(handle)
        while self.count < count:
            if page.stop <= self.count:
                page = yield from self._page(handle, self.count, count)
            self.window.append(self._load(page.live_rows()))
            self.count, self._head = page.stop, page.last_head
        if self.opening is None and self._start_rows < OPENING_WITHIN and self._start_read < count:
            yield from self._read_start(handle)

    def _take_settings(self, handle: Handle, settings: Settings, newest: Summary | None) -> None:
        self.state, self.scale = settings.state, settings.state.scale
        self.policy = handle.policy_for(settings.state)
        self.pins = pins_item(settings.pins)
        reminder = settings.reminder
        self.reminder = (
            Item({"role": "system", "content": reminder_text(reminder)}).but(moves=True) if reminder else None
        )
        self._tool_change_seqs = (
            listed_seqs(settings.state) if self.policy.system_messages and not self.native else []
        )
        if settings.summaries != self.newest.number:
            self._older = self.newest
        self.newest = Start(settings.summaries, newest)
        self._budget = None
        self.heads.clear()

    def _page(self, handle: Handle, start: int, stop: int, *, backward: bool = False) -> Op[Page]:
        page = yield from read_page(handle, start, stop, backward=backward)
        if page is None or self.state is None or page.created != self.state.created or page.count < stop:
            raise Vanished
        return page

    def load_earlier(self, handle: Handle, floor: int | None = None) -> Op[None]:
        stop = self.window.start
        floor = min(self.newest.end, stop - 1) if floor is None else floor
        page = yield from self._page(handle, max(floor, stop - self._page_length), stop, backward=True)
        if stop == self.count:
            self._head = page.last_head
        self._page_length = max(page.next_length(), min(self._page_length, 8))
        run = page.run_at(page.start)
        self.window.prepend(run.start if run else page.start, self._load(page.live_rows()))

    def _read_start(self, handle: Handle) -> Op[None]:
        """Find the leading system messages and the opening request."""
        scan = Scan(handle, self._start_read, self.count, length=2)
        while (
            not self.opening
            and self._start_rows < OPENING_WITHIN
            and (rows := (yield from scan.live_rows())) is not None
        ):
            for row, loaded in zip(rows, self._load(rows), strict=True):
                if row.message["role"] == "system" and not self._start_rows:
                    self.lead_rows, self.lead_end = self.lead_rows + 1, row.seq + 1
                    self.leading = self.leading + ([loaded.item] if loaded.item else [])
                elif not self.opening and self._start_rows < OPENING_WITHIN:
                    self._start_rows += 1
                    self.opening = loaded.item if loaded.item and loaded.item.shape.prompt else None
        self._start_read = scan.start
        self.heads.clear()

    def starts(self, handle: Handle) -> Op[list[Start]]:
        """The newest summary, after the one that a turn in progress has been using, if that is older."""
        items = self.window.items
        if not (self.newest.number and items and (items[-1].shape.results or items[-1].paused)):
            return [self.newest]
        number = next((item.summaries for item in items[:-33:-1] if item.role == "assistant"), None)
        if number is None or number >= self.newest.number:
            return [self.newest]
        if self._older is None or self._older.number != number:
            found = (yield from read_summary(handle, number - 1)) if number else None
            if number and not found:
                raise Vanished
            self._older = Start(number, found)
        return [self._older, self.newest]

    def calls_before(self, handle: Handle, seq: int, ids: frozenset[str]) -> Op[list[Item]]:
        """The newest calls with these ids from shortly before `seq`, each without the rest of its message."""
        if self._calls[0] != (seq, ids):
            page = yield from self._page(handle, max(0, seq - _CALLS_WITHIN), seq, backward=True)
            found, wanted = [], set(ids)
            for _, item, _ in reversed(self._load(page.live_rows())):
                if item and (here := wanted.intersection(item.shape.calls)):
                    wanted -= here
                    found.append(
                        item.revised([b for b in item.blocks if b["type"] == "tool_use" and b["id"] in here])
                    )
            self._calls = (seq, ids), found[::-1]
        return self._calls[1]

    @property
    def has_tool_changes(self) -> bool:
        return bool(self._tool_change_seqs)

    def tool_changes_before(self, handle: Handle, seq: int) -> Op[list[Item]]:
        """A system message with the changes of tools that still hold at `seq`, if there are any."""
        seqs = [each for each in self._tool_change_seqs if each < seq]
        if seqs != self._standing[0]:
            items = [
                loaded.item for loaded in self._load((yield from read_rows(handle, seqs))) if loaded.item
            ]
            net = net_changes(without_marker(change) for item in items for change in changes_in(item.message))
            self._standing = seqs, [Item({"role": "system", "content": net}).holding(items)] if net else []
        return self._standing[1]

    def prompt_before(self, handle: Handle, seq: int) -> Op[Item | None]:
        """Follow the chain of prompts back from `seq` to the first that this agent sees."""
        if seq not in self._prompts:
            self._prompts = dict(list(self._prompts.items())[-2:])
            self._prompts[seq] = yield from self._follow_prompts(handle, seq)
        return self._prompts[seq]

    def _follow_prompts(self, handle: Handle, seq: int) -> Op[Item | None]:
        """Mail is a turn's prompt only if it came between turns."""
        mail, length = None, 2
        for _ in range(_MOST_HOPS):
            if seq == UNSTORED:
                break
            page = yield from self._page(handle, max(0, seq + 1 - length), seq + 1, backward=True)
            rows, length = page.rows(), _HOP_ROWS
            while seq > page.start or (seq == page.start and (seq == 0 or seq + 1 == page.stop)):
                row = rows[seq - page.start]
                if run := page.run_at(seq):
                    seq = run.start - 1
                    continue
                item = self._load([row])[0].item if is_prompt(row.message) else None
                if item and not item.is_mail:
                    return item
                mail = item or mail
                if mail and row.mail and seq > page.start and self._ends_a_turn(rows[seq - page.start - 1]):
                    return mail
                seq = row.prompt
        return mail

    def _ends_a_turn(self, row: Row) -> bool:
        is_own_reply = row.message["role"] == "assistant" and row.agent in (None, self._agent)
        return is_own_reply and not calls_in(row.message) and row.stop_reason != "pause_turn"
