"""One request to the model. It is made in a thread or a task, so that the turn can be stopped meanwhile."""

import contextlib
import secrets
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from memstore._errors import Unavailable
from memstore._messages.blocks import Message
from memstore._messages.text import reply_text
from memstore._messages.validate import Prepared, prepare, to_json, whole_characters
from memstore._redis import scripts
from memstore._redis.connection.bells import Waiter
from memstore._redis.effects import Emit, Op, Start, Wait
from memstore._turns.turn import TurnState
from memstore._values import Context, Event

_BATCH_SECONDS = 0.05
_UNHEARD_FOR = 0.05  # Seconds. A quicker request is not worth a subscription.
_MOST_UNSENT = 1000


def emit_stored(reply: Message) -> Op[None]:
    """For an answer that has been paid for already."""
    if text := reply_text(reply):
        yield Emit(Event(kind="text", text=text))


class Incoming:
    """Filled by the thread or task that asks."""

    def __init__(self, wake: Callable[[], None]) -> None:
        self._wake = wake
        self.pieces: deque[tuple[str, str]] = deque()
        self.started: Any = None
        """The SDK's message so far, if it is streamed."""
        self.reply: Any = None
        self.error: BaseException | None = None
        self.is_done = self.is_unwanted = False

    def put(self, kind: str, text: str) -> None:
        if text:
            self.pieces.append((kind, text))
            self._wake()

    def end(self, reply: Any = None, error: BaseException | None = None) -> None:
        self.reply, self.error, self.is_done = reply, error, True
        self._wake()


class StopButton:
    """Learns whether `interrupt` has been called. It raises `TurnLost` if the turn has been taken away."""

    def __init__(self, turn: TurnState, waiter: Waiter) -> None:
        self._turn, self.waiter = turn, waiter
        self._listens_from = time.monotonic() + _UNHEARD_FOR
        self._looks_at = self._listens_from + _UNHEARD_FOR

    def is_pressed(self, *, patient: bool = True) -> Op[bool]:
        waiter, turn = self.waiter, self._turn
        waiter.has_news = False
        self._looks_at = time.monotonic() + (waiter.poll if waiter.listener else _UNHEARD_FOR)
        return scripts.turn_check(turn.handle, turn=turn.fence(), patient=patient)

    def seems_pressed(self) -> Op[bool]:
        """Asks Redis only if there is news, or it is time to. A reply goes on while Redis is away."""
        if self.waiter.has_news or time.monotonic() >= self._looks_at:
            with contextlib.suppress(Unavailable):
                return (yield from self.is_pressed(patient=False))
        return False

    def wait(self, until: float) -> Wait:
        now = time.monotonic()
        if now < self._listens_from:
            return Wait(self.waiter, min(until, self._listens_from) - now, None)
        return self._turn.handle.wait(self.waiter, max(0, min(until, self._looks_at) - now))


class LiveText:
    """Shows watchers a reply as it is written. If Redis is away, they get the rest with the stored reply."""

    def __init__(self, turn: TurnState) -> None:
        self._turn, self.id = turn, f"{secrets.randbits(40) + 1:x}"
        self._new: list[str] = []
        self._unsent: list[bytes] = []
        self._sent, self._sent_at, self._is_over = 0, float("-inf"), False

    @property
    def due_at(self) -> float:
        return self._sent_at + _BATCH_SECONDS if self._new and not self._is_over else float("inf")

    def add(self, text: str) -> None:
        self._new.append(text)

    def send(self) -> Op[None]:
        self._unsent.append(whole_characters("".join(self._new)).encode())
        self._new, self._is_over = [], len(self._unsent) > _MOST_UNSENT
        with contextlib.suppress(Unavailable):
            turn = self._turn
            outcome = yield from scripts.live_write(
                turn.handle, *self._unsent, turn=turn.fence(), reply=self.id, before=self._sent, patient=False
            )
            self._sent, self._unsent, self._is_over = self._sent + len(self._unsent), [], outcome == "gone"
        self._sent_at = time.monotonic()


class Request:
    def __init__(self, turn: TurnState, context: Context, stop: StopButton, *, live: bool) -> None:
        self.context, self._stop = context, stop
        self.follows = turn.reply_seq
        """The turn's last reply before this one's."""
        self._incoming = Incoming(stop.waiter.wake)
        self._live = LiveText(turn) if live else None
        self._given: list[str] = []

    @property
    def labels(self) -> dict[str, Any]:
        """For the reply's row."""
        return {"live": self._live.id} if self._live else {}

    def make(self, ask: Callable[[Incoming], Any]) -> Op[Any]:
        """Emits the reply's pieces, and gives the reply, or None if it was interrupted."""
        incoming, live = self._incoming, self._live
        cancel = yield Start(lambda: ask(incoming))
        try:
            while not incoming.is_done or incoming.pieces:
                if (yield from self._stop.seems_pressed()):
                    return None
                event = self._next_piece()
                if live and time.monotonic() >= live.due_at:
                    yield from live.send()
                if event:
                    self._given.append(event.text if event.kind == "text" else "")  # Only now is it sure.
                    yield Emit(event)
                elif not (incoming.is_done or incoming.pieces):
                    yield self._stop.wait(live.due_at if live else float("inf"))
        finally:
            incoming.is_unwanted = True
            cancel()
        if incoming.error:
            raise incoming.error
        return incoming.reply

    def _next_piece(self) -> Event | None:
        if not self._incoming.pieces:
            return None
        kind, text = self._incoming.pieces.popleft()
        if kind == "text" and self._live:
            self._live.add(text)
        return Event(kind=kind, text=text)

    def so_far(self, stop_reason: str) -> Prepared:
        """The text that the reader was given, which may be none, with what is known of the reply's usage."""
        message = {"role": "assistant", "content": [{"type": "text", "text": "".join(self._given)}]}
        started = self._incoming.reply or self._incoming.started
        about = {name: getattr(started, name, None) for name in ("id", "model", "usage")}
        about = to_json({name: value for name, value in about.items() if value}, "the reply")[0]
        return prepare(message, None, "the reply")._replace(reply=about | {"stop_reason": stop_reason})
