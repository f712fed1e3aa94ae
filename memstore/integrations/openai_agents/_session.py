"""The SDK's `Session` protocol."""

from collections.abc import Mapping
from contextvars import ContextVar
from types import MappingProxyType
from typing import Any, cast

from agents import SessionSettings, TResponseInputItem
from agents.memory.session_settings import coerce_session_settings, resolve_session_limit

import memstore
from memstore import AsyncSession, AsyncTurn, InvalidArgument, Turn
from memstore._ops.handle import Handle
from memstore._ops.undo import retract
from memstore._store.drivers import Driver
from memstore._store.effects import Op
from memstore.integrations._threads import as_async
from memstore.integrations.openai_agents._history import history, latest
from memstore.integrations.openai_agents._translate import Item, to_entry

# A run's tasks inherit this, while other tasks that share the Session do not see it.
_turns: ContextVar[Mapping["Session", AsyncTurn]] = ContextVar("memstore_turns", default=MappingProxyType({}))


class Session:
    """Pass it as `session=` to the SDK's `Runner`: `Session(store.session("support-7"))`.

    A session of a blocking `MemStore` also serves `run_sync`, and any number of event loops.
    Workers compact it in the background, so do not wrap it in the SDK's compaction session.
    """

    session_id: str
    session_settings: SessionSettings | None

    def __init__(
        self,
        session: memstore.Session | AsyncSession,
        *,
        session_settings: SessionSettings | dict[str, Any] | None = None,
    ) -> None:
        if not isinstance(session, memstore.Session | AsyncSession):
            raise InvalidArgument(
                f"Session takes what store.session(id) returns, not a {type(session).__name__}"
            )
        self._driver = session._driver
        self._session = AsyncSession(session._handle, as_async(session._driver))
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

    def turn(self, *, wait: float = 30) -> "_Turn":
        """Hold the session's turn around a run, so that runs in several processes never interleave.

        Use `async with`, or around `run_sync`, `with`. The run's writes raise `TurnLost` if the lease is
        lost. If the block raises before any reply is stored, the run's input is retracted.
        """
        return _Turn(self, wait)

    def _fence(self) -> dict[str, Any] | None:
        turn = _turns.get().get(self)
        return turn._state._held() if turn else None


class _Turn:
    def __init__(self, session: Session, wait: float) -> None:
        self._session, self._others = session, _turns.get()
        self._turn = session._session.turn(wait=wait)

    def _entered(self) -> None:
        self._others = _turns.get()
        _turns.set({**self._others, self._session: self._turn})

    def _blocking(self) -> Turn:
        if not isinstance(self._session._driver, Driver):
            raise InvalidArgument("a session of an AsyncMemStore takes its turn with `async with`")
        return Turn(self._turn._state, self._session._driver)

    def __enter__(self) -> None:
        self._blocking().__enter__()
        self._entered()

    def __exit__(self, *exception: Any) -> None:
        _turns.set(self._others)
        self._blocking().__exit__(*exception)

    async def __aenter__(self) -> None:
        await self._turn.__aenter__()
        self._entered()

    async def __aexit__(self, *exception: Any) -> None:
        _turns.set(self._others)
        await self._turn.__aexit__(*exception)


def _pop(handle: Handle, fence: dict[str, Any] | None) -> Op[Item | None]:
    while newest := (yield from latest(handle, 1)):
        if (yield from _retract_if_live(handle, newest[0][0].seq, newest[0][0].id, fence)):
            return newest[0][1]
    return None


def _retract_if_live(handle: Handle, seq: int, written_by: str, fence: dict[str, Any] | None) -> Op[int]:
    return retract(handle, seq, seq + 1, lambda row: row.id == written_by, fence)
