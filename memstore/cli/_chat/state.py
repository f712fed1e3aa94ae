"""One running chat, and how it moves from session to session."""

import logging
from dataclasses import replace
from typing import Any

from memstore import MemStore, MemStoreError, Session, SessionNotFound
from memstore._logging import log
from memstore.cli._chat.background import Background
from memstore.cli._chat.feed import SHUTDOWN, Feed
from memstore.cli._chat.options import Options
from memstore.cli._chat.screen import WARNING, Screen
from memstore.cli._chat.snapshots import Snapshots
from memstore.cli._output import counted
from memstore.summarizers._protocol import Summarizer

_RECENT = 6


class Chat:
    session: Session
    feed: Feed
    tools: list[Any]

    def __init__(
        self,
        options: Options,
        store: MemStore,
        client: Any,
        summarizer: Summarizer,
        screen: Screen,
        *,
        interactive: bool,
    ) -> None:
        self.options, self.store, self.client = options, store, client
        self.summarizer, self.screen = summarizer, screen
        self.snapshots = Snapshots(options.transcripts)
        self._interactive = interactive
        self._background: Background | None = None

    def join(self, session_id: str | None) -> None:
        """Enter a session that need not exist, with the mail that is waiting in it."""
        self._enter(self._handle_on(session_id), mail_after=None)
        if session_id in self.snapshots.session_ids() and not self.session.status().exists:
            self.screen.note(f"[there is a snapshot of that id; `/resume {session_id}` restores it]", WARNING)

    def resume(self, session_id: str | None) -> None:
        """Switch to a session that exists. Nothing changes until it has been found."""
        old = self.session if self._background else None
        session_id = session_id or self._latest_other(old.id if old else None)
        if not self.store.session(session_id).status().exists:
            self._restore(session_id)
        elif old and old.id == session_id:
            self.screen.note(f"[already in session {session_id}]")
            return
        session = self._handle_on(session_id)
        mail_after = session.mailbox.latest_id()
        if old and old.id != session_id and old.status().exists:
            old.mailbox.broadcast("The chat has left this session.", kind=SHUTDOWN)
        self._enter(session, mail_after)

    def history_changed(self) -> None:
        if self._background:
            self._background.look_again()
        if not self.options.snapshot:
            return
        try:
            self.snapshots.refresh(self.session)
        except MemStoreError as error:
            self.screen.note(f"[{error}]", WARNING)

    def close(self) -> None:
        if self._background:
            self._background.stop()

    def _latest_other(self, current: str | None) -> str:
        found = next((session.id for session in self.store.sessions() if session.id != current), None)
        found = found or next((id for id in self.snapshots.session_ids() if id != current), None)
        if found is None:
            raise SessionNotFound(f"there is no {'other ' if current else ''}session or snapshot to resume")
        return found

    def _restore(self, session_id: str) -> None:
        if not (path := self.snapshots.restore(self.store, session_id)):
            raise SessionNotFound(f"there is no session or snapshot {session_id!r}; /sessions lists them")
        self.screen.note(f"[Redis no longer had the session; restored it from {path}]", WARNING)

    def _handle_on(self, session_id: str | None) -> Session:
        session = self.store.session(session_id, agent=self.options.agent)
        policy, budget = session.status().policy, self.options.context_tokens
        if budget is None or budget == policy.context_tokens:
            return session
        policy = replace(policy, context_tokens=budget, compact_at_tokens=None)
        return self.store.session(session.id, agent=self.options.agent, policy=policy)

    def _enter(self, session: Session, mail_after: str | None) -> None:
        status, feed = session.status(), Feed(session, self.screen, mail_after)
        feed.start(_RECENT if self._interactive else 0)
        tools = [session.recall_tool()] if self.options.recall else []

        self.close()
        self.session, self.feed, self.tools = session, feed, tools
        self._background = Background(
            session, self.summarizer, self.screen, feed if self._interactive else None
        )
        log(logging.INFO, "chat", "chat entered", session=session.id)
        size = counted(status.messages, "message") if status.exists else "new"
        self.screen.note(f"[session {session.id}: {size}]")
