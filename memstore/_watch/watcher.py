"""Turns looks at a session into events. Redis only says when to look, and nothing is queued for a watcher."""

import time
from collections.abc import Iterator
from typing import Any

from memstore._checks import check_count, check_seconds
from memstore._errors import InvalidArgument, SessionNotFound
from memstore._messages.text import reply_text
from memstore._redis.effects import Emit, Op
from memstore._redis.rows import Row, Undone
from memstore._sessions.calls import pending_calls
from memstore._sessions.handle import Handle
from memstore._sessions.log import Asked, News, read_news, run_at
from memstore._values import Event
from memstore._watch.cursor import GONE, NOT_YET, STALE, Cursor, mark, parse

_PATIENCE = 4  # So it looks every 4 s unasked, or if it cannot subscribe, every 0.2 s.
_LONGEST_WAIT = 20  # Seconds. Writers announce their changes only for a while after a look.


class Watcher:
    """Each event moves the cursor on by just what it tells, so that any of them can be resumed from."""

    def __init__(self, handle: Handle, after: str | int | None, timeout: float | None) -> None:
        self._handle = handle
        self._timeout = float("inf") if timeout is None else check_seconds("timeout", timeout)
        self._cursor = Cursor() if after is None or isinstance(after, int) else parse(after)
        self._after = check_count("after", after, -1) if isinstance(after, int) else None
        self._is_placed = isinstance(after, str)
        """Whether the cursor says what the reader has had."""
        self._version: int | None = None
        """Of the session, if nothing is left to tell of it."""
        self._erasures_base = ""
        self._runs: list[Undone] | None = None
        self._told: list[Undone] = []
        """The retracted runs: all of them at the last look, and what the reader knows of."""
        self._has_looked = self._is_behind = False
        self._joined_at = 0
        """The length of the log at the first look."""
        self._looked_at = 0.0
        self._first: list[Event] = []

    def begin(self) -> Op[None]:
        self._first = yield from self._look()

    def events(self) -> Op[None]:
        events, self._first, deadline = self._first, [], time.monotonic() + self._timeout
        with self._handle.waiter("changed", patience=_PATIENCE) as waiter:
            while True:
                for event in events:
                    yield Emit(event)
                    deadline = time.monotonic() + self._timeout
                if self._cursor.created == GONE:
                    return
                if not self._is_behind:
                    if not events and self._looked_at >= deadline:
                        return
                    yield self._handle.wait(waiter, max(0, min(deadline - time.monotonic(), _LONGEST_WAIT)))
                events = yield from self._look()

    def _event(self, kind: str, moved: dict[str, int], **fields: Any) -> Event:
        self._cursor = self._cursor._replace(**moved)
        return Event(kind=kind, cursor=str(self._cursor), **fields)

    def _ask(self) -> Asked:
        cursor, given = self._cursor, None if self._after is None else self._after + 1
        return {
            "version": self._version,
            "erasures_base": self._erasures_base,
            "position": cursor.position if self._is_placed else given,
            "retracted": None if self._runs is None else _length(self._runs),
            "summaries": cursor.summaries if self._is_placed else None,
            "live": f"{cursor.live:x}",
            "pieces": cursor.pieces,
        }

    def _look(self) -> Op[list[Event]]:
        self._looked_at = time.monotonic()
        try:
            news = yield from read_news(self._handle, self._ask())
        except SessionNotFound:  # It has gone, and its id is another owner's.
            if not self._has_looked:
                raise
            return [self._event("deleted", {"created": GONE})]
        is_first, self._has_looked = not self._has_looked, True
        if news == "same":
            return []
        if self._cursor.created not in (NOT_YET, news and mark(news.stored.created)):
            return [self._event("deleted", {"created": GONE})]
        if self._after is not None and self._after >= (news.stored.length if news else 0):
            raise InvalidArgument(f"session {self._handle.id!r} has no message {self._after} to watch after")
        if news is None:
            self._is_placed, self._after = True, None
            return []
        self._erasures_base = news.stored.erasures_base
        if is_first:
            self._joined_at = news.stored.length
        return (yield from self._events_in(news, is_first))

    def _events_in(self, news: News, is_first: bool) -> Op[list[Event]]:
        stored, is_replay = news.stored, self._after is not None
        events: list[Event] = []
        if self._runs is None or stored.retracted != _length(self._runs):
            self._runs = news.runs
        before = _clipped(self._runs, stored.position)
        if not self._is_placed:
            self._place(news, before)
        elif self._cursor.created == NOT_YET:
            self._cursor = self._cursor._replace(
                created=mark(stored.created), head=mark(""), **_erasures(news)
            )
        elif (self._cursor.position, self._cursor.head) != (stored.position, mark(stored.head)):
            return (yield from self._after_a_lost_tail())
        else:
            events += self._changes(news, before, is_first)
            if events and events[0].kind == "reset":
                self._is_behind, self._version = True, None  # Any live text is then read from its start.
                return events
        for row, head in zip(news.rows, news.heads, strict=True):
            events += self._entry(row, head)
        self._is_behind = self._cursor.position < stored.length
        self._version = (
            None if self._is_behind or stored.live else stored.version
        )  # A live text's writer may die.
        if self._is_behind:
            return events

        made = stored.summaries_made
        for number, summary in enumerate(news.summaries, made - len(news.summaries) + 1):
            events.append(self._event("summary", {"summaries": number}, summary=summary))
        self._cursor = self._cursor._replace(summaries=made)
        if stored.pending_changes != self._cursor.pending_changes:
            calls = yield from pending_calls(self._handle)
            event = self._event("pending", {"pending_changes": stored.pending_changes}, calls=calls)
            events += [event] if calls or not is_replay else []
        return [*events, *self._live(int(stored.live or "0", 16), stored.pieces)]

    def _place(self, news: News, before: list[Undone]) -> None:
        """One that replays from a seq also learns of the calls that wait."""
        stored = news.stored
        self._cursor = Cursor(
            position=stored.position,
            created=mark(stored.created),
            head=mark(stored.head),
            retracted=_length(before),
            summaries=stored.summaries_made,
            pending_changes=stored.pending_changes if self._after is None else 0,
            **_erasures(news),
        )
        self._told, self._is_placed, self._after = before, True, None

    def _after_a_lost_tail(self) -> Op[list[Event]]:
        """It cannot know where the two logs part, so it starts from the end."""
        had = self._cursor
        self._is_placed, self._version, self._cursor = False, None, Cursor(created=had.created)
        later = yield from self._look()
        if self._cursor.created == GONE:
            return later
        self._is_behind, self._version, self._joined_at = True, None, self._cursor.position
        return [self._reset(had, {})]

    def _reset(self, had: Cursor, moved: dict[str, int]) -> Event:
        """`discarded` and `pending` follow, also for one who resumes from this event."""
        has_had_calls = had.pending_changes or self._cursor.pending_changes
        stale = {"live": STALE if had.live else 0, "pending_changes": STALE if has_had_calls else 0}
        return self._event("reset", moved | stale | {"pieces": 0, "characters": 0})

    def _changes(self, news: News, before: list[Undone], is_resumed: bool) -> Iterator[Event]:
        """What has happened to the entries that the reader has had."""
        stored, cursor = news.stored, self._cursor
        listed, count = list(map(int, stored.erased.split())), stored.erasures - cursor.erasures
        numbered = enumerate(listed, stored.erasures - len(listed) + 1)
        erased = [
            (number, seq) for number, seq in numbered if number > cursor.erasures and seq < cursor.position
        ]
        if is_resumed and _length(before) == cursor.retracted:
            self._told = before
        undone = list(_without(before, self._told))
        is_known = mark(stored.erasures_base) == cursor.erasures_base and 0 <= count <= len(listed)
        is_known &= cursor.retracted + _length(undone) == _length(before)
        self._told = before
        if not is_known or (is_resumed and (erased or undone)):
            yield self._reset(cursor, {"retracted": _length(before), **_erasures(news)})
            return
        for run in undone:
            yield self._retracted(run.start, run.end)
        for number, seq in erased:
            yield self._event("redacted", {"erasures": number}, start=seq, end=seq + 1)
        self._cursor = self._cursor._replace(erasures=stored.erasures)

    def _retracted(self, start: int, end: int) -> Event:
        return self._event(
            "retracted", {"retracted": self._cursor.retracted + end - start}, start=start, end=end
        )

    def _entry(self, row: Row, head: str) -> Iterator[Event]:
        """One that has been undone by now comes all the same, and then its undoing does."""
        run = run_at(self._runs or [], row.seq)
        moved = {"position": row.seq + 1, "head": mark(head)}
        live = int(row.live or "0", 16)
        if live:
            yield from self._live(live, [])  # Any other text that the reader has had was never stored.
        if live and (live == self._cursor.live or row.seq >= self._joined_at) and not (run or row.redacted):
            text = reply_text(row.message)
            if live == self._cursor.live and self._cursor.characters > len(text):
                yield from self._live(0, [])  # Its reader was cancelled before it got the last piece.
            had = self._cursor.characters if live == self._cursor.live else 0
            yield from self._live(live, [text[had:]])
        if live and live == self._cursor.live:
            moved |= {"live": 0, "pieces": 0, "characters": 0}
        yield self._event("entry", moved, entry=row.entry(retracted=run is not None))
        if run and run.end == row.seq + 1:
            for new in _without([run], self._told):
                yield self._retracted(new.start, new.end)
            self._told = _clipped(self._runs or [], run.end)

    def _live(self, live: int, pieces: list[str]) -> Iterator[Event]:
        if self._cursor.live not in (0, live):
            yield self._event("discarded", {"live": 0, "pieces": 0, "characters": 0})
        if text := "".join(pieces):
            had = self._cursor
            moved = {
                "live": live,
                "pieces": had.pieces + len(pieces),
                "characters": had.characters + len(text),
            }
            yield self._event("text", moved, text=text)


def _erasures(news: News) -> dict[str, int]:
    return {"erasures_base": mark(news.stored.erasures_base), "erasures": news.stored.erasures}


def _length(runs: list[Undone]) -> int:
    return sum(run.end - run.start for run in runs)


def _clipped(runs: list[Undone], stop: int) -> list[Undone]:
    return [Undone(run.start, min(run.end, stop)) for run in runs if run.start < stop]


def _without(runs: list[Undone], known: list[Undone]) -> Iterator[Undone]:
    """The parts of `runs` outside `known`. Both rise."""
    index = 0
    for run in runs:
        start = run.start
        while index < len(known) and known[index].start < run.end:
            if start < known[index].start:
                yield Undone(start, known[index].start)
            start, index = max(start, known[index].end), index + 1
        if start < run.end:
            yield Undone(start, run.end)
