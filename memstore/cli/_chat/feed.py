"""Follows a session, and tells the screen what others have written, mailed or undone."""

import threading
from collections import deque

from memstore import Entry, Mail, Session
from memstore._blocks import blocks_of
from memstore._ops import log, mail
from memstore._ops.sessions import Snapshot, read_snapshot
from memstore._store.effects import Op
from memstore._text import block_text, json_text, text_of
from memstore.cli._chat.screen import DIM, PLAIN, WARNING, Screen, preview
from memstore.cli._output import counted

SHUTDOWN = "shutdown"
_MOST_AT_ONCE = 100
_REMEMBERED = 200
_LONGEST_TEXT = 8_000


class Inbox(mail.MailboxState):
    """The agent's mailbox, of which this chat reads only what came after `start`."""

    start: str | None = None

    def move_to_log(self, after: str = "0-0") -> Op[tuple[list[Mail], str | None]]:
        return super().move_to_log(self.start or after)


class Feed:
    """Replicas share a mailbox, so mail is shown from the log: whichever delivers it, all see it once."""

    def __init__(self, session: Session, screen: Screen, mail_after: str | None) -> None:
        self._session, self._screen = session, screen
        self.inbox = Inbox(session._handle)
        self.inbox.start = mail_after
        self.lock = threading.RLock()
        """Held during the chat's own turns, whose messages are on the screen already."""
        self._next = 0
        self._created: str | None = None
        self._retracted = 0
        self._mail_id: str | None = None
        self._shown: deque[Entry] = deque(maxlen=_REMEMBERED)

    def start(self, recent: int) -> None:
        """Begin at the last few messages."""
        if snapshot := self._snapshot():
            self._next = max(0, int(snapshot.state.get("last", -1)) + 1 - recent)

    def catch_up(self, *, own_turn: bool = False) -> None:
        """With `own_turn`, whatever a turn wrote is passed over: only this chat's could have."""
        with self.lock:
            snapshot = self._snapshot()
            if self._created and (snapshot is None or snapshot.state["created"] != self._created):
                self._screen.later("[the session was deleted or has expired]", WARNING)
                self._next, self._retracted, self._mail_id = 0, 0, None
                self._shown.clear()
            self._created = snapshot.state["created"] if snapshot else None
            if snapshot is None:
                return
            if snapshot.number("retracted") != self._retracted:
                self._tell_undone(quietly=own_turn)
                self._retracted = snapshot.number("retracted")
            shutdowns, count = self._deliver(snapshot, own_turn), snapshot.number("count")
            if shutdowns is not None or count > self._next:
                self._tell_new(count, own_turn)
            for notice in shutdowns or ():
                self._screen.later(
                    f"[{notice.sender} asks for a shutdown; the chat stays open] {json_text(notice.body)}",
                    WARNING,
                )

    def _snapshot(self) -> Snapshot | None:
        return self._session._driver.run(read_snapshot(self._session._handle))

    def _deliver(self, snapshot: Snapshot, own_turn: bool) -> list[Mail] | None:
        """Move new mail into the log, and give the shutdowns. None if the mailbox was not looked at."""
        newest = snapshot.state.get("mail_id", "")
        # Mail stored under a reply that is being written would look as if the model had read it.
        replying = own_turn or (snapshot.turn_holder or "").startswith(f"{self._session.agent}@")
        if replying or newest == self._mail_id:
            return None
        mails = self._session._driver.run(self.inbox.deliver(self.inbox.start))
        self._mail_id = newest
        return [notice for notice in mails if notice.kind == SHUTDOWN]

    def _tell_new(self, count: int, own_turn: bool) -> None:
        if not own_turn and (skipped := count - self._next - _MOST_AT_ONCE) > 0:
            self._screen.later(f"[{counted(skipped, 'message')} not shown; /search finds them]")
            self._next += skipped
        for entry in self._session.history(start=self._next):
            if not (own_turn and entry.turn):
                self._tell(entry)
            self._shown.append(entry)
            self._next = entry.seq + 1
        self._next = max(self._next, count)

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

    def _tell_undone(self, *, quietly: bool) -> None:
        if not self._shown:
            return
        session = self._session
        page = session._driver.run(log.read_page(session._handle, self._shown[0].seq, self._next, rows=False))
        undone = [entry for entry in self._shown if page and page.run_at(entry.seq)]
        for entry in undone:
            self._shown.remove(entry)
        if undone and not quietly:
            self._screen.later(f"[undone elsewhere: {describe_run(undone)}]", WARNING)


def describe_run(entries: list[Entry]) -> str:
    return f'{counted(len(entries), "message")}, from "{preview(text_of(entries[0].message), 50)}"'


def _clipped(text: str) -> str:
    more = len(text) - _LONGEST_TEXT
    return text if more <= 0 else f"{text[:_LONGEST_TEXT]}… [{counted(more, 'more character')}]"
