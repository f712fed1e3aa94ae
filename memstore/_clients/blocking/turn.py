"""A turn on a session."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from types import TracebackType
from typing import Any, Self

from memstore._clients.base import TurnBase
from memstore._context.build import Wanted
from memstore._redis.drivers import Driver
from memstore._sessions import append
from memstore._turns.turn import TurnState
from memstore._types import (
    Cache,
    Json,
    MessageInput,
    RecallFrom,
    Role,
    System,
    Tools,
)
from memstore._values import Context


class Turn(TurnBase):
    """One holder's turn on a session. Its writes are stored at once, and refused if its lease is lost."""

    def __init__(self, state: TurnState, driver: Driver) -> None:
        self._state, self._driver = state, driver

    def __enter__(self) -> Self:
        entering = self._state.begin()
        try:
            self._driver.run(entering)
        except BaseException:
            self._driver.clean_up(self._state.end(failed=True))  # The prompt may be stored, unknown to us.
            raise
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._driver.clean_up(self._state.end(failed=kind is not None))

    def append(
        self,
        *messages: MessageInput,
        role: Role | None = None,
        key: str | None = None,
        context: Context | Mapping[str, Any] | None = None,
        when: datetime | None = None,
        speaker: str | None = None,
        meta: Json = None,
    ) -> int:
        """As `Session.append`, but a string needs `role`. Append a reply before running its tools."""
        labels = append.labels(when, speaker, meta, len(messages))
        return self._driver.run(self._state.append(messages, role, labels, key, context))

    def add_result(self, call_id: str, content: Json, is_error: bool = False) -> int:
        """Store the result of an open call: text, content blocks, or any JSON value. Threads may share it."""
        return self._driver.run(self._state.add_result(call_id, content, is_error))

    def context(
        self,
        *,
        system: System | None = None,
        tools: Tools | None = None,
        recall: str | None = None,
        recall_from: RecallFrom = "session",
        prefill: bool = False,
        cache: Cache = False,
        model: str | None = None,
        native: str | None = None,
        unsaved: Sequence[MessageInput] = (),
    ) -> Context:
        """As `Session.context`."""
        wanted = Wanted(system, tools, recall, prefill, native, cache, model, recall_from, unsaved=unsaved)
        return self._driver.run(self._state.context(wanted))

    def rewind(self, seq: int, *, before: int | None = None) -> int:
        """As `Session.rewind`."""
        return self._driver.run(self._state.rewind(seq, before))

    def rollback(self) -> None:
        """Retract all that this turn has written, replies included. Others' messages stay."""
        self._driver.run(self._state.rollback())
