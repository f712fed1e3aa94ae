"""How one thread or task wakes another."""

import asyncio
import contextlib
import threading
from collections.abc import Callable
from typing import Protocol, Self

_POLLS_A_SECOND = 500  # For all the waiters on one server together.
_POLL_IF_HEARD, _POLL_IF_DEAF = 1.0, 0.05


class Bell:
    """One thread or task waits for it, and any may ring it. A ring that comes first is kept."""

    __slots__ = ("_rung", "_wake")

    def __init__(self) -> None:
        self._rung = False
        self._wake: Callable[[], object] | None = None

    def ring(self) -> None:
        self._rung = True
        if wake := self._wake:
            wake()

    def wait(self, seconds: float | None = None) -> None:
        woken = threading.Event()
        self._wake = woken.set
        if not self._rung:
            woken.wait(seconds)
        self._wake, self._rung = None, False

    async def wait_async(self, seconds: float | None = None) -> None:
        loop, thread, woken = asyncio.get_running_loop(), threading.get_ident(), asyncio.Event()

        def wake() -> None:
            with contextlib.suppress(RuntimeError):  # Its loop has been closed.
                if threading.get_ident() == thread:
                    woken.set()
                else:
                    loop.call_soon_threadsafe(woken.set)

        self._wake = wake
        timer = None if seconds is None else loop.call_later(seconds, woken.set)
        try:
            if not self._rung:
                await woken.wait()
        finally:
            self._wake, self._rung = None, False
            if timer:
                timer.cancel()


class _Listener(Protocol):
    def remove(self, waiter: "Waiter") -> None: ...


class Waiter(Bell):
    """One call's wish to be rung when any of `topics` is published on `channel`, until its block ends.

    A ring says only that there may be news. The caller also looks every `poll` seconds, since nothing
    is published when a lease runs out, by the first release, or by a user who may not publish.
    `patience` multiplies that pause.
    """

    __slots__ = ("channel", "has_news", "listener", "patience", "poll", "topics")

    def __init__(self, channel: bytes, *topics: str, patience: float = 1) -> None:
        super().__init__()
        self.channel, self.topics = channel, [topic.encode() for topic in topics]
        self.patience, self.poll = patience, patience * _POLL_IF_HEARD
        self.has_news = False
        self.listener: _Listener | None = None

    def ring(self) -> None:
        self.has_news = True
        super().ring()

    def wake(self) -> None:
        """For something that has happened in this process, and is no reason to look at Redis."""
        super().ring()

    def pace(self, waiters: int, *, deaf: bool) -> None:
        self.poll = max(
            self.patience * (_POLL_IF_DEAF if deaf else _POLL_IF_HEARD), waiters / _POLLS_A_SECOND
        )

    def leave(self) -> None:
        if listener := self.listener:
            self.listener = None
            listener.remove(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.leave()
