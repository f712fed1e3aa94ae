# `scripts/twin.py` makes this from its namesake in `blocking/`: change that.
"""An owner of sessions."""

import os
from collections.abc import AsyncIterator
from typing import IO, Any, Unpack

from memstore._checks import check_name
from memstore._clients.aio.session import AsyncSession
from memstore._clients.base import OwnerBase
from memstore._owners import memory
from memstore._owners.account import Account
from memstore._owners.exporting import export
from memstore._policy import Policy
from memstore._redis.drivers import BaseAsyncDriver
from memstore._search import find, recall_tool
from memstore._sessions import listing, notes, status
from memstore._sessions.handle import Handle
from memstore._types import (
    PolicyFields,
)
from memstore._values import Hit, SessionInfo, Status, Usage


class AsyncOwner(OwnerBase):
    """The user, tenant or project that some sessions belong to. Get it from `AsyncMemStore.owner`."""

    def __init__(self, account: Account, driver: BaseAsyncDriver) -> None:
        self._account, self._driver = account, driver

    def session(
        self,
        id: str | None = None,
        *,
        agent: str | None = None,
        policy: Policy | None = None,
        origin: str | None = None,
        **fields: Unpack[PolicyFields],
    ) -> AsyncSession:
        """As `AsyncMemStore.session`. A new session is this owner's for good, with its forks.

        On anyone else's session, or an ownerless one, every read and write raises `SessionNotFound`.
        """
        account = self._account
        return AsyncSession(
            Handle(account.backend, id, agent, policy, origin, fields, account.name), self._driver
        )

    async def resume(
        self,
        id: str,
        *,
        agent: str | None = None,
        policy: Policy | None = None,
        **fields: Unpack[PolicyFields],
    ) -> AsyncSession:
        """A session of this owner's that must exist, or `SessionNotFound`."""
        session = self.session(check_name("the session id", id), agent=agent, policy=policy, **fields)
        await self._driver.run(status.require(session._handle))
        return session

    async def adopt(self, id: str) -> AsyncSession:
        """Take an ownerless session, with its usage so far. Never give it an id that a user has chosen."""
        handle = await self._driver.run(self._account.adopt(id))
        return AsyncSession(handle, self._driver)

    def sessions(self, limit: int | None = None, before: str | None = None) -> AsyncIterator[SessionInfo]:
        """This owner's sessions, the most recently written first. `before` is the `cursor` of one."""
        return self._driver.iterate(self._account.sessions(limit, before))

    async def members(self, group: str, name: str | None = None) -> dict[str, Status]:
        """As `AsyncMemStore.members`, for the groups that this owner's handles have joined."""
        return await self._driver.run(listing.members(self._account.backend, group, name, self._account.name))

    async def pin(self, name: str, text: str) -> None:
        """Keep `text` word for word in all its sessions' contexts, in place of any pin of that name."""
        await self._driver.run(notes.pin(self._account, name, text))

    async def unpin(self, name: str) -> bool:
        """Remove a pin, and say whether there was one."""
        return await self._driver.run(notes.unpin(self._account, name))

    async def pins(self) -> dict[str, str]:
        """The text of each pin, by its name."""
        return await self._driver.run(self._account.read("pins"))

    def memory_tool(self) -> Any:
        """The anthropic SDK's memory tool, with this owner's files in Redis. Each edit is atomic."""
        from anthropic.tools.memory import BetaAsyncAbstractMemoryTool

        async def call(tool: object, input: object) -> str:
            return await self._driver.run(memory.carry_out(self._account, input))

        return memory.tool_from(BetaAsyncAbstractMemoryTool, call)

    async def memories(self) -> dict[str, str]:
        """The text of each of the memory tool's files, by its path."""
        return await self._driver.run(self._account.read("files"))

    async def search(self, query: str, limit: int = 10) -> list[Hit]:
        """The messages that best match `query` in all this owner's sessions, each with its `session_id`."""
        return await self._driver.run(find.search(self._scope, query, limit))

    def recall_tool(self) -> Any:
        """An SDK tool with which the model searches all this owner's sessions, and reads their messages."""
        from anthropic import beta_async_tool

        async def recall(
            query: str | None = None, session: str | None = None, seq: int | None = None, offset: int = 0
        ) -> str:
            return await self._driver.run(recall_tool.recall(self._scope, query, seq, offset, session))

        return beta_async_tool(recall, **recall_tool.FOR_AN_OWNER)

    async def usage(self) -> dict[str, Usage]:
        """What all this owner's sessions have used, by model id, those that are gone included."""
        return await self._driver.run(self._account.usage())

    async def export(self, path: str | os.PathLike[str] | IO[bytes]) -> int:
        """Write all that it has as one zip, to a path (atomically) or a file. Says how many sessions."""
        return await self._driver.run(export(self._account, path))

    async def delete(self) -> int:
        """Erase all that this owner has, and say how many sessions. After a crash, call it again."""
        return await self._driver.run(self._account.delete())
