"""One agent's cached picture of a session, and the reads that keep it current."""

from collections.abc import Iterable, Sequence
from operator import attrgetter

from memstore._context.fit.budget import Budget
from memstore._context.fit.cuts import Window
from memstore._context.fit.layout import Head, pins_item, reminder_item, stored_summary_item
from memstore._context.items import Item, is_mid_loop, without_marker
from memstore._context.preamble import preamble_for
from memstore._context.render import Renderer
from memstore._context.runs import folded
from memstore._context.seen import Unseen, Viewer
from memstore._messages.blocks import calls_in, is_prompt
from memstore._messages.tokens import estimate_message
from memstore._messages.validate import Prepared, hidden_tokens
from memstore._redis.effects import Op
from memstore._redis.rows import Row
from memstore._redis.scripts import Owned, Settings
from memstore._redis.state import OPENING_WITHIN
from memstore._redis.stubs import Rider
from memstore._sessions.handle import Handle
from memstore._sessions.log import (
    MOST_ROWS,
    Cached,
    Page,
    read_changes,
    read_page,
    read_rows,
    read_summary,
)
from memstore._sessions.notes import owners_pins
from memstore._sessions.tool_changes import changes_in, listed_seqs, net_changes
from memstore._values import Summary

_MOST_HOPS = 64  # Reads on the way to a turn's own prompt, past retracted ones and mail.
_HOP_ROWS = 128
_CALLS_WITHIN = 64  # Rows before a cut in which the call of a result after it is looked for.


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
        self._agent, self.native, self.aside = handle.agent, native, handle.aside
        self._reader, self._own_policy = handle.reader, handle.policy
        self.policy = handle.backend.default_policy
        self.settings: Settings | None = None
        self._folded: Page | None = None
        """The rows, if the window has them in runs, or has given their messages away."""
        self.scale = 1.0
        self.last_seq = -1
        self.pins: Item | None = None
        self.owner: str | None = None
        self._owners_pins: dict[str, str] = {}
        self.reminder: Item | None = None
        self.newest = Start()
        self._tool_change_seqs: list[int] = []
        self._forget_rows("", 0)

    def _forget_rows(self, stamp: str, count: int) -> None:
        self.stamp, self.count, self._head = stamp, count, ""
        self._unsaved = 0
        """How many of the `count` rows are not in the log."""
        self.window = Window(count)
        self.renderer = Renderer()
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
        """Roughly the bytes held: each message as objects, and perhaps as it was repaired."""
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
                size += item.size
        if self._folded:
            return 3 * size + sum(map(len, self._folded.stored)) + 50 * len(self._folded.stored)
        return 3 * size + 1500 * load.messages + 200 * len(self.window.unseen)

    def budget_for(self, handle: Handle, arguments: bytes, prefill: bool, model: str | None) -> Budget:
        budget = self._budget
        is_same = budget and budget.prefill == prefill and budget.model == model
        if not (budget and is_same and budget.preamble.is_for(arguments, self.leading)):
            preamble = preamble_for(
                handle.backend.preambles,
                arguments,
                self.leading,
                self.policy.context_tokens,
                bool(self.native),
            )
            budget = self._budget = Budget(
                self.policy, self.scale, preamble, self.pins, self.reminder, prefill, model
            )
        return budget

    def _load(self, rows: Iterable[Row]) -> list[Item | Unseen]:
        return self._viewer.load(rows)

    def _items(self, rows: Iterable[Row]) -> list[Item]:
        return [item for item in self._load(rows) if isinstance(item, Item)]

    @property
    def question(self) -> Cached:
        return {
            "stamp": self.stamp,
            "revision": self.settings.revision if self.settings else None,
            "count": self.count,
            "head": self._head,
            "reader": self._reader,
            "budget": self._own_policy.context_tokens if self._own_policy else None,
        }

    def refresh(self, handle: Handle, ahead: Rider | None, may_fold: bool) -> Op[None]:
        """Catch up with the session, which as a rule is one round trip, or none if it was read `ahead`."""
        changes = yield from read_changes(handle, self.question, ahead)
        if changes is None:
            if self.settings:
                raise Vanished
            self.policy = handle.policy_for(None)
            yield from self._take_owners_pins(handle, Owned(handle.owner, 0, "?") if handle.owner else None)
            return
        page, self.last_seq, first_page, settings, newest_summary, owned = changes
        if owned or self.owner:
            yield from self._take_owners_pins(handle, owned)
        may_fold = may_fold and self.settings is None
        if settings:
            policy = self.policy
            self._take_settings(handle, settings, newest_summary)
            if first_page is None and policy != self.policy:
                raise Vanished  # Its items were made for another policy.

        count = page.count
        if first_page:
            self._forget_rows(page.stamp, count)
            self._head, self._folded = page.last_head, None
            self._take_start(first_page)
            if may_fold and self._can_fold(page):
                after = max(self.newest.end, self._start_read - 1)
                self.window.prepend(page.start, folded(page, self._viewer, after, bool(self.reminder)))
                self._folded = page
            else:
                self._prepend(page)
        elif self._folded:
            self.unfold()
        while self.count < count:
            if page.stop <= self.count:
                page = yield from self._page(handle, self.count, count)
            self.window.append(self._load(page.live_rows()))
            self.count, self._head = page.stop, page.last_head
        while self.opening is None and self._start_rows < OPENING_WITHIN and self._start_read < count:
            self._take_start(
                (yield from self._page(handle, self._start_read, count, most=2 + 2 * self._start_rows))
            )

    def add_unsaved(self, handle: Handle, messages: Sequence[Prepared]) -> Op[None]:
        """As if they had been appended. It can then never be refreshed again."""
        total, prompt = 0, -1
        if self.count:
            (last,) = (yield from self._page(handle, self.count - 1, self.count)).rows()
            total, prompt = last.total, last.seq if is_prompt(last.message) else last.prompt
        self._viewer = Viewer(self._agent, self.policy, self.native, self.aside)
        for each in messages:
            tokens = estimate_message(each.message) + hidden_tokens(each.native)
            total += tokens
            row = Row(
                seq=self.count,
                at=0,
                total=total,
                prompt=prompt,
                id="",
                agent=self._agent,
                tokens=tokens,
                reply=each.reply,
                native=each.native,
                message=each.message,
            )
            self.window.append(self._load([row]))
            if self.opening is None and self._start_rows < OPENING_WITHIN:
                self._take_start_row(row)
            prompt = self.count if is_prompt(each.message) else prompt
            self.count, self._unsaved = self.count + 1, self._unsaved + 1

    def _can_fold(self, page: Page) -> bool:
        """Whether it has every row after the summary, and the context is likely to hold them all."""
        is_whole = page.start <= self.newest.end and len(page.stored) == page.stop - page.start > 0
        has_caps = self.policy.max_messages or self.policy.max_tool_calls
        return is_whole and bool(self.opening) and not (page.runs or has_caps or self.native)

    @property
    def is_folded(self) -> bool:
        return self._folded is not None

    def unfold(self) -> None:
        page, self._folded = self._folded, None
        assert page is not None
        self.window, self.renderer = Window(page.stop), Renderer()
        self.heads.clear()
        self._prepend(page)

    def let_go(self) -> None:
        """The messages of its runs are the caller's now."""
        self.window, self.renderer = Window(self.count), Renderer()

    def _take_settings(self, handle: Handle, settings: Settings, newest: Summary | None) -> None:
        self.settings, self.scale = settings, settings.scale
        self.policy = handle.terms.over_line(settings.policy)
        self._viewer = Viewer(self._agent, self.policy, self.native, self.aside)
        self._arrange_pins()
        self.reminder = reminder_item(settings.reminder) if settings.reminder else None
        has_changes = settings.tool_changes and self.policy.system_messages and not self.native
        self._tool_change_seqs = listed_seqs(settings.tool_changes) if has_changes else []
        if settings.summaries != self.newest.number:
            self._older = self.newest
        self.newest = Start(settings.summaries, newest)

    def _take_owners_pins(self, handle: Handle, owned: Owned | None) -> Op[None]:
        self.owner = owned.owner if owned else None
        pins = (yield from owners_pins(handle.backend, owned)) if owned else {}
        if pins != self._owners_pins:
            self._owners_pins = pins
            self._arrange_pins()

    def _arrange_pins(self) -> None:
        """A session's own pin takes the place of its owner's of the same name."""
        pins = self._owners_pins | self.settings.pins if self.settings else self._owners_pins
        self.pins, self._budget = pins_item(pins) if pins else None, None
        self.heads.clear()

    def _page(
        self, handle: Handle, start: int, stop: int, *, most: int = MOST_ROWS, backward: bool = False
    ) -> Op[Page]:
        """Going `backward`, it passes over others' mail."""
        page = yield from read_page(handle, start, stop, most, reader=self._reader if backward else None)
        if (
            page is None
            or self.settings is None
            or page.created != self.settings.created
            or page.count < stop
        ):
            raise Vanished
        return page

    def load_earlier(self, handle: Handle, floor: int) -> Op[None]:
        page = yield from self._page(handle, floor, self.window.start, most=self._page_length, backward=True)
        self._prepend(page)

    def _prepend(self, page: Page) -> None:
        self._page_length = max(min(page.next_length(), 64 + len(self.window.items)), 2)
        loaded = self._load(page.live_rows())
        if len(page.stored) < page.stop - page.start:
            loaded += [Unseen(seq, (), rows) for seq, rows in page.gaps()]
            loaded.sort(key=attrgetter("seq"))
        run = page.run_at(page.start) if page.runs else None
        self.window.prepend(run.start if run else page.start, loaded)

    def _take_start(self, page: Page) -> None:
        """Look for the leading system messages and the opening request."""
        for row in map(page.codec.row, page.stored):
            if page.runs and page.run_at(row.seq):
                continue
            if row.seq > self._start_read and not page.is_undone(self._start_read, row.seq):
                break  # Others' mail was passed over, and that counts too.
            if self._take_start_row(row):
                break
        else:
            run = page.run_at(self._start_read)
            self._start_read = run.end if run else self._start_read
        self.heads.clear()

    def _take_start_row(self, row: Row) -> bool:
        """Says whether the search is over."""
        self._start_read, items = row.seq + 1, self._items([row])
        if row.message["role"] == "system" and not self._start_rows:
            self.lead_rows, self.lead_end, self.leading = (
                self.lead_rows + 1,
                row.seq + 1,
                self.leading + items,
            )
            return False
        self._start_rows += 1
        self.opening = items[0] if items and items[0].shape.prompt else None
        return bool(self.opening) or self._start_rows == OPENING_WITHIN

    def starts(self, handle: Handle) -> Op[list[Start]]:
        """The newest summary, after the one that a turn in progress has been using, if that is older."""
        items = self.window.items
        if not (self.newest.number and items and (is_mid_loop(items, len(items) - 1) or items[-1].paused)):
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
        seq = min(seq, self.count - self._unsaved)
        if seq and self._calls[0] != (seq, ids):
            page = yield from self._page(handle, max(0, seq - _CALLS_WITHIN), seq, backward=True)
            found, wanted = [], set(ids)
            for item in reversed(self._items(page.live_rows())):
                if here := wanted.intersection(item.shape.calls):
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
            items = self._items((yield from read_rows(handle, seqs)))
            net = net_changes(without_marker(change) for item in items for change in changes_in(item.message))
            self._standing = seqs, [Item({"role": "system", "content": net}).holding(items)] if net else []
        return self._standing[1]

    def prompt_before(self, handle: Handle, seq: int) -> Op[Item | None]:
        """Follow the chain of prompts back from `seq` to the first that this agent sees."""
        items, index = self.window.items, self.window.index_of(seq)
        if (
            index < len(items)
            and items[index].seq == seq
            and items[index].shape.prompt
            and not items[index].is_mail
        ):
            return items[index]
        if seq not in self._prompts:
            self._prompts = dict(list(self._prompts.items())[-2:])
            self._prompts[seq] = yield from self._follow_prompts(handle, seq)
        return self._prompts[seq]

    def _follow_prompts(self, handle: Handle, seq: int) -> Op[Item | None]:
        """Mail is a turn's prompt only if it came between turns."""
        mail, most, seq = None, 2, min(seq, self.count - self._unsaved - 1)
        for _ in range(_MOST_HOPS):
            if seq < 0:
                break
            page = yield from self._page(handle, 0, seq + 1, most=most, backward=True)
            rows, most = page.rows(), _HOP_ROWS
            for before, row in reversed(list(zip([None, *rows], rows, strict=False))):
                if row.seq > seq:
                    continue
                if before is None and row.seq > 0 and len(rows) > 1:
                    seq = row.seq  # The next page has it with the row before it.
                    break
                if run := page.run_at(row.seq):
                    seq = run.start - 1
                    continue
                for item in self._items([row] if is_prompt(row.message) else []):
                    if not item.is_mail:
                        return item
                    mail = item
                if mail and row.mail and before and self._ends_a_turn(before):
                    return mail
                seq = row.prompt
        return mail

    def _ends_a_turn(self, row: Row) -> bool:
        is_own_reply = row.message["role"] == "assistant" and row.agent in (None, self._agent)
        return is_own_reply and not calls_in(row.message) and row.stop_reason != "pause_turn"
