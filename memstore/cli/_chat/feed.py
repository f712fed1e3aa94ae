"""Follows a session, and tells the screen what others have written, mailed or undone."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from itertools import groupby

from memstore import Entry, Event, InvalidArgument, Mail, Session
from memstore._admin.findings import memstore_command
from memstore._internal import SessionAdmin
from memstore._messages.blocks import blocks_of
from memstore._messages.text import block_text, json_text, text_of
from memstore.cli._approvals import STAGES
from memstore.cli._chat.screen import DIM, PLAIN, WARNING, Screen, preview
from memstore.cli._output import counted

SHUTDOWN = "shutdown"
_MOST_AT_ONCE = 100
_REMEMBERED = 200
_LONGEST_TEXT = 8_000


class Feed:
    """Replicas share a mailbox, so mail is shown from the log: whichever delivers it, all see it once."""

    def __init__(self, session: Session, screen: Screen, mail_after: str | None) -> None:
        self._session, self._screen = session, screen
        self._admin, self._mail_after = SessionAdmin(session), mail_after
        self._admin.pass_over_mail(mail_after)
        self.lock = threading.RLock()
        """Held during the chat's own turns, whose messages are on the screen already."""
        self._after: str | int = -1
        self._watch: Callable[[], Iterator[Event]] | None = None
        self._mail_id: str | None = None
        self._shown: deque[Entry] = deque(maxlen=_REMEMBERED)

    def start(self, recent: int) -> None:
        """Begin at the last few messages."""
        self._after = self._admin.span_of_last(recent).start - 1
        self._tell_news(own_turn=False)

    def catch_up(self, *, own_turn: bool = False) -> None:
        """With `own_turn`, whatever a turn wrote is passed over: only this chat's could have."""
        with self.lock:
            self._tell_news(own_turn)
            if not (mails := self._deliver(own_turn)):
                return
            self._tell_news(own_turn)
            for notice in (mail for mail in mails if mail.kind == SHUTDOWN):
                self._screen.later(
                    f"[{notice.sender} asks for a shutdown; the chat stays open] {json_text(notice.body)}",
                    WARNING,
                )

    def _deliver(self, own_turn: bool) -> list[Mail]:
        """Mail that is stored under a reply being written would look as if the model had read it."""
        if own_turn or (snapshot := self._admin.snapshot()) is None:
            return []
        newest = snapshot.state.mail_id
        if newest == self._mail_id or (snapshot.turn or "").startswith(f"{self._session.agent}@"):
            return []
        mails = self._session.mailbox.deliver(after=self._mail_after)
        self._mail_id = newest
        return mails

    def _events(self) -> Iterator[Event]:
        """A watch that fails is resumed from its last cursor. One that ends is begun again."""
        while True:
            watch, self._watch = self._watch or self._admin.watch_in_steps(self._after), None
            is_deleted = False
            try:
                events = watch()
            except InvalidArgument:  # The entry that it was to start after has gone, and so has its session.
                events = iter([Event(kind="deleted")])
            for event in events:
                is_deleted = event.kind == "deleted"
                self._after = -1 if is_deleted else event.cursor
                yield event
            if not is_deleted:
                self._watch = watch
                return

    def _tell_news(self, own_turn: bool) -> None:
        for are_entries, events in groupby(self._events(), lambda event: event.kind == "entry"):
            if are_entries:
                self._tell_entries((event.entry for event in events if event.entry), own_turn)
            else:
                for event in events:
                    self._tell_change(event, own_turn)

    def _tell_entries(self, entries: Iterator[Entry], own_turn: bool) -> None:
        newest: deque[Entry] = deque(maxlen=_MOST_AT_ONCE)
        count = 0
        try:
            for entry in (entry for entry in entries if not entry.retracted):
                self._shown.append(entry)
                if not (own_turn and entry.turn):
                    newest.append(entry)
                    count += 1
        finally:
            if skipped := count - len(newest):
                self._screen.later(f"[{counted(skipped, 'message')} not shown; /search finds them]")
            for entry in newest:
                self._tell(entry)

    def _tell_change(self, event: Event, own_turn: bool) -> None:
        gone = [entry for entry in self._shown if (event.start or 0) <= entry.seq < (event.end or 0)]
        for entry in gone:
            self._shown.remove(entry)
        if event.kind == "retracted" and gone and not own_turn:
            self._screen.later(f"[undone elsewhere: {describe_run(gone)}]", WARNING)
        elif event.kind == "redacted":
            self._screen.later(f"[#{event.start} was redacted]", WARNING)
        elif event.calls:
            calls, command = counted(len(event.calls), "call"), memstore_command("pending", self._session.id)
            self._screen.later(f"[{calls} {STAGES['waiting']}; see {command}]", WARNING)
        elif event.kind == "reset":
            self._shown.clear()
            self._screen.later("[the history has changed; /context shows it as it is now]", WARNING)
        elif event.kind == "deleted":
            self._shown.clear()
            self._mail_id = None
            self._screen.later("[the session was deleted or has expired]", WARNING)

    def _tell(self, entry: Entry) -> None:
        if entry.mail:
            kind = "" if entry.mail["kind"] == "message" else f" ({entry.mail['kind']})"
            label = f"[mail from {entry.mail['sender']} to {entry.mail['to']}{kind}]"
            self._screen.later(f"{label} {_clipped(text_of(entry.message))}", PLAIN)
            return
        role = entry.message["role"]
        speaker = (entry.agent or role) if role == "assistant" else role
        for block in blocks_of(entry.message):
            if not (text := block_text(block)):
                continue
            if block.get("type") == "text":
                self._screen.later(f"{speaker}> {_clipped(text)}", PLAIN)
            else:
                self._screen.later(preview(text), DIM)


def describe_run(entries: list[Entry]) -> str:
    return f'{counted(len(entries), "message")}, from "{preview(text_of(entries[0].message), 50)}"'


def _clipped(text: str) -> str:
    more = len(text) - _LONGEST_TEXT
    return text if more <= 0 else f"{text[:_LONGEST_TEXT]}… [{counted(more, 'more character')}]"
