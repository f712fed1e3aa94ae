"""Follows a session, and tells the screen what others have written, mailed or undone."""

import threading
from collections import deque

from memstore import Entry, Mail, Session
from memstore._internal import SessionAdmin
from memstore._messages.blocks import blocks_of
from memstore._messages.text import block_text, json_text, text_of
from memstore._redis.scripts import Snapshot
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
        self._next = 0
        self._created: str | None = None
        self._retracted = 0
        self._mail_id: str | None = None
        self._shown: deque[Entry] = deque(maxlen=_REMEMBERED)

    def start(self, recent: int) -> None:
        """Begin at the last few messages."""
        if snapshot := self._admin.snapshot():
            self._next = max(0, snapshot.state.last + 1 - recent)

    def catch_up(self, *, own_turn: bool = False) -> None:
        """With `own_turn`, whatever a turn wrote is passed over: only this chat's could have."""
        with self.lock:
            snapshot = self._admin.snapshot()
            if self._created and (snapshot is None or snapshot.state.created != self._created):
                self._screen.later("[the session was deleted or has expired]", WARNING)
                self._next, self._retracted, self._mail_id = 0, 0, None
                self._shown.clear()
            self._created = snapshot.state.created if snapshot else None
            if snapshot is None:
                return
            if snapshot.state.retracted != self._retracted:
                self._tell_undone(quietly=own_turn)
                self._retracted = snapshot.state.retracted
            shutdowns, count = self._deliver(snapshot, own_turn), snapshot.state.count
            if shutdowns is not None or count > self._next:
                self._tell_new(count, own_turn)
            for notice in shutdowns or ():
                self._screen.later(
                    f"[{notice.sender} asks for a shutdown; the chat stays open] {json_text(notice.body)}",
                    WARNING,
                )

    def _deliver(self, snapshot: Snapshot, own_turn: bool) -> list[Mail] | None:
        """Move new mail into the log, and give the shutdowns. None if the mailbox was not looked at."""
        newest = snapshot.state.mail_id
        # Mail stored under a reply that is being written would look as if the model had read it.
        replying = own_turn or (snapshot.turn or "").startswith(f"{self._session.agent}@")
        if replying or newest == self._mail_id:
            return None
        mails = self._session.mailbox.deliver(after=self._mail_after)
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
        retracted = self._admin.retracted_among([entry.seq for entry in self._shown])
        undone = [entry for entry in self._shown if entry.seq in retracted]
        for entry in undone:
            self._shown.remove(entry)
        if undone and not quietly:
            self._screen.later(f"[undone elsewhere: {describe_run(undone)}]", WARNING)


def describe_run(entries: list[Entry]) -> str:
    return f'{counted(len(entries), "message")}, from "{preview(text_of(entries[0].message), 50)}"'


def _clipped(text: str) -> str:
    more = len(text) - _LONGEST_TEXT
    return text if more <= 0 else f"{text[:_LONGEST_TEXT]}… [{counted(more, 'more character')}]"
