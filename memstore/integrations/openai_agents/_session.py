"""The SDK's `Session` protocol."""

from collections.abc import Mapping
from contextlib import suppress
from contextvars import ContextVar
from types import MappingProxyType
from typing import Any, cast

from agents import SessionSettings, TResponseInputItem
from agents.memory.session_settings import coerce_session_settings, resolve_session_limit

import memstore
from memstore import AsyncSession, AsyncTurn, InvalidArgument, SessionNotFound, Turn
from memstore.adapters import for_asyncio, seen_by
from memstore.integrations.openai_agents._items import items_of, sendable
from memstore.integrations.openai_agents._translate import FORMAT, Item, to_entry

# A run's tasks inherit this, while other tasks that share the Session do not see it.
_turns: ContextVar[Mapping["Session", AsyncTurn]] = ContextVar("memstore_turns", default=MappingProxyType({}))


class Session:
    """Pass it as `session=` to the SDK's `Runner`: `Session(store.session("support-7"))`.

    A session of a blocking `MemStore` also serves `run_sync`, and any number of event loops.
    Workers compact it in the background, so do not wrap it in the SDK's compaction session.
    Given `owner.session(id)`, every method raises `SessionNotFound` if the session is not that owner's.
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
        self._given, self._session = session, for_asyncio(session)
        self.session_id = session.id
        self.session_settings = coerce_session_settings(session_settings or {})

    async def get_items(self, limit: int | None = None) -> list[TResponseInputItem]:
        """The summary and the items after it, within the policy's budget.

        With a limit, here or in the settings, the newest items of the whole log, whatever their size.
        """
        limit = resolve_session_limit(limit, self.session_settings)
        if limit is None:
            items = sendable(await self._session.context(native=FORMAT))
        else:
            items = [item for _, item in await self._newest(limit)]
        return cast(list[TResponseInputItem], items)

    async def _newest(self, limit: int) -> list[tuple[int, Item]]:
        """Oldest first, each with its entry's seq."""
        found: list[tuple[int, Item]] = []
        entries = self._session.history(reverse=True)
        with suppress(SessionNotFound):  # Deleted between two pages.
            while len(found) < limit and (entry := await anext(entries, None)):
                if seen := seen_by(entry, self._session.agent, FORMAT):
                    found += [(entry.seq, item) for item in reversed(items_of(*seen))]
            return found[: max(0, limit)][::-1]
        await self._session.status()  # It raises if the session is another owner's instead.
        return []

    @property
    def _writer(self) -> AsyncSession | AsyncTurn:
        return _turns.get().get(self, self._session)

    async def add_items(self, items: list[TResponseInputItem]) -> None:
        """Store the items, all or none."""
        entries = [to_entry(item, f"item {number} of {len(items)}") for number, item in enumerate(items, 1)]
        if entries:
            await self._writer.append(*entries)

    async def pop_item(self) -> TResponseInputItem | None:
        """Retract the newest item and return it. A summary that covers it is retired."""
        while newest := await self._newest(1):
            ((seq, item),) = newest
            with suppress(SessionNotFound, InvalidArgument):  # Another process has cleared the session.
                if await self._writer.rewind(seq, before=seq + 1):
                    return cast(TResponseInputItem, item)
        return None

    async def clear_session(self) -> None:
        """Erase the session. Inside a turn, which that would end, every item is retracted instead."""
        await (self._session.delete() if self._writer is self._session else self._writer.rewind(0))

    def turn(self, *, wait: float = 30) -> "_Turn":
        """Hold the session's turn around a run, so that runs in several processes never interleave.

        Use `async with`, or around `run_sync`, `with`. The run's writes raise `TurnLost` if the lease is
        lost. If the block raises before any reply is stored, the run's input is retracted.
        """
        return _Turn(self, self._given.turn(wait=wait))


class _Turn:
    def __init__(self, session: Session, turn: Turn | AsyncTurn) -> None:
        self._session, self._others = session, _turns.get()
        self._given, self._turn = turn, for_asyncio(turn)

    def _entered(self) -> None:
        self._others = _turns.get()
        _turns.set({**self._others, self._session: self._turn})

    def _blocking(self) -> Turn:
        if not isinstance(self._given, Turn):
            raise InvalidArgument("a session of an AsyncMemStore takes its turn with `async with`")
        return self._given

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
