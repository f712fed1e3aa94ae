"""The SDK's `Session` protocol."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from contextvars import ContextVar
from types import MappingProxyType
from typing import Any, cast

from agents import SessionSettings, TResponseInputItem
from agents.memory.session_settings import coerce_session_settings, resolve_session_limit

from memstore import AsyncSession, AsyncTurn, InvalidArgument
from memstore._ops.handle import Handle
from memstore._ops.undo import retract
from memstore._store.effects import Op
from memstore.integrations.openai_agents._history import history, latest
from memstore.integrations.openai_agents._translate import Item, to_entry

# A run's tasks inherit this, while other tasks that share the Session do not see it.
_turns: ContextVar[Mapping["Session", AsyncTurn]] = ContextVar("memstore_turns", default=MappingProxyType({}))


class Session:
    """Pass it as `session=` to the SDK's `Runner`: `Session(async_store.session("support-7"))`.

    Workers compact it in the background, so do not wrap it in the SDK's compaction session.
    """

    session_id: str
    session_settings: SessionSettings | None

    def __init__(
        self, session: AsyncSession, *, session_settings: SessionSettings | dict[str, Any] | None = None
    ) -> None:
        if not isinstance(session, AsyncSession):
            raise InvalidArgument(
                f"Session takes what AsyncMemStore.session(id) returns, not a {type(session).__name__}"
            )
        self._session = session
        self.session_id = session.id
        self.session_settings = coerce_session_settings(session_settings or {})

    async def get_items(self, limit: int | None = None) -> list[TResponseInputItem]:
        """The summary and the items after it, within the policy's budget.

        With a limit, here or in the settings, the newest items of the whole log, whatever their size.
        """
        handle, run = self._session._handle, self._session._driver.run
        limit = resolve_session_limit(limit, self.session_settings)
        if limit is None:
            items = await run(history(handle))
        else:
            items = [item for _, item in await run(latest(handle, limit))] if limit > 0 else []
        return cast(list[TResponseInputItem], items)

    async def add_items(self, items: list[TResponseInputItem]) -> None:
        """Store the items, all or none."""
        entries = [to_entry(item, f"item {number} of {len(items)}") for number, item in enumerate(items, 1)]
        if entries:
            await _turns.get().get(self, self._session).append(*entries)

    async def pop_item(self) -> TResponseInputItem | None:
        """Retract the newest item and return it. A summary that covers it is retired."""
        popping = _pop(self._session._handle, self._fence())
        return cast(TResponseInputItem | None, await self._session._driver.run(popping))

    async def clear_session(self) -> None:
        """Erase the session. Inside a turn, which that would end, every item is retracted instead."""
        if fence := self._fence():
            await self._session._driver.run(retract(self._session._handle, 0, None, lambda row: True, fence))
        else:
            await self._session.delete()

    @asynccontextmanager
    async def turn(self, *, wait: float = 30) -> AsyncIterator[AsyncTurn]:
        """Hold the session's turn around a run, so that runs in several processes never interleave.

        The run's writes raise `TurnLost` if the lease is lost. If the block raises before any reply is
        stored, the run's input is retracted.
        """
        others = _turns.get()
        async with self._session.turn(wait=wait) as turn:
            _turns.set({**others, self: turn})
            try:
                yield turn
            finally:
                _turns.set(others)

    def _fence(self) -> dict[str, Any] | None:
        turn = _turns.get().get(self)
        return turn._state._held() if turn else None


def _pop(handle: Handle, fence: dict[str, Any] | None) -> Op[Item | None]:
    while newest := (yield from latest(handle, 1)):
        if (yield from _retract_if_live(handle, newest[0][0].seq, newest[0][0].id, fence)):
            return newest[0][1]
    return None


def _retract_if_live(handle: Handle, seq: int, written_by: str, fence: dict[str, Any] | None) -> Op[int]:
    return retract(handle, seq, seq + 1, lambda row: row.id == written_by, fence)
