"""Whether a worker is alive and whether it is ready. Neither answer waits on Redis."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from memstore._settings import Settings

_PATIENCE = 60  # Seconds, well beyond the timeouts of one round's commands.


class Health:
    """A worker is not alive only if restarting it would help, which in an outage of Redis it would not."""

    def __init__(self, settings: "Settings") -> None:
        self.threads: list[threading.Thread] = []
        self.stopping = False
        self._round_limit = _PATIENCE + 2 * settings.retry_for
        self._call_limit = _PATIENCE + 2 * settings.summary_timeout
        self._round_at = time.monotonic()
        self._dispatched: bool | None = None
        self._calls: dict[int, float] = {}

    def end_round(self, *, dispatched: bool) -> None:
        self._round_at, self._dispatched = time.monotonic(), dispatched

    @contextmanager
    def summarizing(self) -> Iterator[None]:
        """A call that never returns would keep its thread, and its session's lock, for good."""
        self._calls[threading.get_ident()] = time.monotonic()
        try:
            yield
        finally:
            del self._calls[threading.get_ident()]

    def why_not_alive(self) -> str | None:
        now = time.monotonic()
        if (waited := now - min(self._calls.copy().values(), default=now)) > self._call_limit:
            return f"a call to the summariser has run for {waited:.0f} s"
        if self.stopping:  # The dispatcher and the idle threads are meant to end.
            return None
        if dead := [thread.name for thread in self.threads if not thread.is_alive()]:
            return f"the thread {dead[0]} has died"
        if (silent := now - self._round_at) > self._round_limit:
            return f"the dispatcher has been stuck for {silent:.0f} s"
        return None

    def why_not_ready(self) -> str | None:
        if self.stopping:
            return "it is stopping"
        if not self._dispatched:
            return "it is starting" if self._dispatched is None else "it cannot use Redis; its log says why"
        return self.why_not_alive()
