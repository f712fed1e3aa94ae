"""What goes on beside the prompt for the current session: following it, and compacting it."""

import contextlib
import queue
import threading
import time
from collections.abc import Callable
from typing import Any

from memstore import Compaction, MemStoreError, Session
from memstore._background import settled
from memstore._internal import Doorbell, SessionAdmin
from memstore.cli._chat.feed import Feed
from memstore.cli._chat.screen import DIM, WARNING, Screen
from memstore.summarizers._protocol import Summarizer, SummaryRequest

_RELEASE_S = 2  # Only an unreachable Redis takes this long, and then the lock runs out by itself.


class _Abandoned(BaseException):
    """Not an Exception, or it would be recorded as the summariser's failure and start a cooldown."""


def describe_compaction(result: Compaction) -> str:
    if result.outcome == "compacted":
        return f"compacted: {result.tokens_before:,} -> {result.tokens_after:,} tokens; {result.reason}"
    if result.outcome == "failed":
        return f"compaction failed: {result.reason}"
    return f"not compacted: {result.reason}"


class Background:
    def __init__(self, session: Session, summarizer: Summarizer, screen: Screen, feed: Feed | None) -> None:
        self._admin, self._summarizer, self._screen = SessionAdmin(session), summarizer, screen
        self._stopped = threading.Event()
        self._answers: queue.SimpleQueue[tuple[Any, BaseException | None]] = queue.SimpleQueue()
        steps: dict[str, Callable[[], None]] = {"compaction": self._compact_if_due}
        if feed:
            steps["following the session"] = feed.catch_up
        self._bells = {what: Doorbell(session) for what in steps}
        self._threads = [self._at_each_change(what, step) for what, step in steps.items()]

    def look_again(self) -> None:
        """Redis does not announce the end of a turn, which a compaction may be waiting for."""
        for bell in self._bells.values():
            bell.ring()

    def stop(self) -> None:
        """Give up a summary that is being written, and wait only for its lock to be freed."""
        self._stopped.set()
        self._answers.put((None, _Abandoned()))
        for bell in self._bells.values():
            bell.close()
        deadline = time.monotonic() + _RELEASE_S
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))

    def _at_each_change(self, what: str, step: Callable[[], None]) -> threading.Thread:
        def repeat() -> None:
            failing = False
            with contextlib.suppress(_Abandoned):
                for _ in self._bells[what].rings():
                    try:
                        step()
                    except MemStoreError as error:
                        if not failing:
                            self._screen.later(f"[{what} has paused: {error}]", WARNING)
                        failing = True
                    else:
                        if failing:
                            self._screen.later(f"[{what} goes on]")
                        failing = False

        thread = threading.Thread(target=repeat, name=f"memstore-chat: {what}", daemon=True)
        thread.start()
        return thread

    def _compact_if_due(self) -> None:
        snapshot = self._admin.snapshot()
        if snapshot is None or snapshot.verdict != "due" or snapshot.lock:
            return
        result = self._admin.compact_if_due(self._summarize, self._stopped.is_set)
        if result.outcome not in ("nothing", "busy", "cancelled"):
            style = DIM if result.outcome in ("compacted", "dry_run") else WARNING
            self._screen.later(f"[{describe_compaction(result)}]", style)

    def _summarize(self, request: SummaryRequest) -> Any:
        """A call to a model cannot be interrupted, so it gets a thread that can be left behind."""

        def work() -> None:
            try:
                self._answers.put((settled(self._summarizer(request)), None))
            except BaseException as error:
                self._answers.put((None, error))

        if self._stopped.is_set():
            raise _Abandoned
        threading.Thread(target=work, name="memstore-chat: summary", daemon=True).start()
        answer, error = self._answers.get()
        if error:
            raise error
        return answer
