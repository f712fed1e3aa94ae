"""Calls to an embedder, which may fail or never answer."""

import logging
import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import TypeVar

from memstore._errors import MemStoreError
from memstore._logging import log
from memstore._redis.effects import Call, Op, Sleep, detached

T = TypeVar("T")

QUERY_SECONDS, BATCH_SECONDS = 3.0, 60.0
_SHORTEST_REST, _LONGEST_REST = 10.0, 300.0
_FIRST_PAUSE, _LONGEST_PAUSE = 0.001, 0.05


class Supervisor:
    """Runs each call in a thread that can be left behind, and rests the embedder after a failure.

    It waits by sleeping, so that under asyncio it holds no thread of the loop's executor.
    """

    def __init__(self) -> None:
        self._rest = self._rests_until = 0.0
        self._has_answered = False

    @property
    def is_resting(self) -> bool:
        return time.monotonic() < self._rests_until

    def call(
        self, function: Callable[[], T], seconds: float, stopping: Callable[[], bool] = lambda: False
    ) -> Op[T | None]:
        """None if the embedder rests, fails or is late, or once `stopping` says so."""
        if self.is_resting:
            return None
        start = partial(detached, partial(self._run, function), "memstore-embedder")
        outcome: Future[T] = yield Call(start, inline=True)
        deadline, pause = time.monotonic() + seconds, _FIRST_PAUSE
        while not outcome.done():
            if stopping():
                return None
            if time.monotonic() >= deadline:
                self._fail(f"it gave no answer in {seconds:g} s")
                return None
            yield Sleep(pause)
            pause = min(1.2 * pause, _LONGEST_PAUSE)
        if error := outcome.exception():  # The text of another's error may quote a message.
            self._fail(str(error) if isinstance(error, MemStoreError) else type(error).__name__)
            return None
        self._rest = 0
        return outcome.result()

    def _run(self, function: Callable[[], T]) -> T:
        result = function()
        if not self._has_answered:  # If this is late, the model was loading.
            self._has_answered, self._rests_until = True, 0
        return result

    def _fail(self, reason: str) -> None:
        if not self.is_resting:  # Calls that fail together count once.
            self._rest = min(max(_SHORTEST_REST, 2 * self._rest), _LONGEST_REST)
            self._rests_until = time.monotonic() + self._rest
            log(logging.WARNING, "embedder_failed", "going by words alone", reason=reason, seconds=self._rest)
