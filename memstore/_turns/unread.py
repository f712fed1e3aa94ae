"""Ends the turn of a stream that is neither read nor closed, as a web server leaves one when a tab closes."""

import contextlib
import time
from typing import cast

from memstore._errors import MemStoreError, TurnLost
from memstore._redis import scripts
from memstore._redis.effects import Abandoned, Emit, Keep, Op, Sleep, handling
from memstore._turns.turn import TurnState
from memstore._values import Answer

_LOOK_EVERY = 1.0  # Seconds.
_LEASES_UNREAD = 4


class UnreadGuard:
    """While the reader has an event, `op` is at rest. It then goes to whoever claims it first: the reader,
    for the next event, or the work in the background, which closes it as the reader should have."""

    def __init__(self, op: Op[Answer], turn: TurnState) -> None:
        self._op, self._turn = op, turn
        self._limit = _LEASES_UNREAD * turn.handle.backend.settings.turn_ttl
        self._resting_since: list[float] = []
        self._is_taken = self._is_closed = self._was_stopped = False

    def run(self) -> Op[Answer | None]:
        """As `op`, but gives None if it was interrupted while unread."""
        stop_looking = yield Keep(self._look, _LOOK_EVERY, self._turn.handle.keys["turn"], is_lease=False)
        try:
            if answer := (yield from self._follow()):
                return answer
        finally:
            if not self._is_taken:  # Under asyncio that would cancel the closing.
                stop_looking()
        while not self._is_closed:
            yield Sleep(0.01)
        if self._was_stopped:
            return None
        raise TurnLost(
            f"this stream was not read for {self._limit:g} s, so it was closed and gave up its turn; "
            "read it sooner, or set a longer turn_ttl"
        )

    def _follow(self) -> Op[Answer | None]:
        op = self._op
        try:
            effect = next(op)
            while True:
                try:
                    answer = (yield from self._rest(effect)) if isinstance(effect, Emit) else (yield effect)
                except BaseException as error:
                    if self._is_taken:
                        raise
                    effect = op.throw(error)
                else:
                    if self._is_taken:
                        return None
                    effect = op.send(answer)
        except StopIteration as done:
            return cast(Answer, done.value)

    def _rest(self, emit: Emit) -> Op[object]:
        self._resting_since.append(since := time.monotonic())
        try:
            return (yield emit)
        finally:
            self._is_taken = not self._claim(since)

    def _claim(self, since: float) -> bool:
        try:
            self._resting_since.remove(since)  # Atomic, so only one thread succeeds.
        except ValueError:
            return False
        return True

    def _look(self) -> Op[bool]:
        turn, since = self._turn, min(self._resting_since[:], default=float("inf"))
        unread_for = time.monotonic() - since
        if unread_for < _LOOK_EVERY:
            return True
        with contextlib.suppress(MemStoreError):
            self._was_stopped = yield from scripts.turn_check(turn.handle, turn=turn.fence(), patient=False)
        if not ((self._was_stopped or unread_for >= self._limit) and self._claim(since)):
            return True
        try:
            with contextlib.suppress(Abandoned):
                yield from handling(self._op, None, Abandoned())
        finally:
            self._is_closed = True
        return False
