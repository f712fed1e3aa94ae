"""The asyncio API. It has the methods of `blocking.py`, and takes their docstrings."""

import warnings
from collections.abc import AsyncIterator, Callable, Iterable
from types import TracebackType
from typing import Any, Self

from memstore._checks import check_count, check_name
from memstore._clients import blocking
from memstore._clients.base import SessionBase, StoreBase, TurnBase, local_url
from memstore._clients.steps import AsyncSteps, check_client, despite_cancellation
from memstore._context.result import Context
from memstore._ops import (
    append,
    compaction,
    copies,
    log,
    mail,
    recall_tool,
    search,
    sessions,
    transcripts,
    undo,
)
from memstore._ops.context import build_context
from memstore._ops.handle import Handle
from memstore._ops.tool_loop import ToolLoop
from memstore._ops.turns import TurnState
from memstore._policy import Policy
from memstore._store.drivers import AsyncDriver, BaseAsyncDriver
from memstore._transcripts.files import File
from memstore._values import Answer, Compaction, Entry, Hit, Mail, Status, Summary


class AsyncMemStore(StoreBase):
    _is_async = True

    def __init__(self, redis: Any = None, **settings: Any) -> None:
        super().__init__(redis, settings)
        self._driver = AsyncDriver(self._client, self._connect)

    @classmethod
    def local(cls, **settings: Any) -> Self:
        return cls(local_url(settings), **settings)

    def session(
        self,
        id: str | None = None,
        *,
        agent: str | None = None,
        policy: Policy | None = None,
        origin: str | None = None,
    ) -> "AsyncSession":
        return AsyncSession(Handle(self._backend, id, agent, policy, origin), self._driver)

    async def sessions(self) -> AsyncIterator["AsyncSession"]:
        async for id in self._driver.iterate(sessions.session_ids(self._backend)):
            yield self.session(id)

    async def resume(
        self, id: str, *, agent: str | None = None, policy: Policy | None = None
    ) -> "AsyncSession":
        session = self.session(check_name("the session id", id), agent=agent, policy=policy)
        await self._driver.run(sessions.require(session._handle))
        return session

    async def latest(self, *, agent: str | None = None, policy: Policy | None = None) -> "AsyncSession":
        return self.session(
            await self._driver.run(sessions.latest_id(self._backend)), agent=agent, policy=policy
        )

    async def import_session(
        self, file: File, id: str | None = None, *, conversation: int | None = None
    ) -> "AsyncSession":
        op = transcripts.import_session(self._backend, file, id, conversation, warnings.warn)
        return AsyncSession((await self._driver.run(op)).handle, self._driver)

    async def close(self) -> None:
        await self._driver.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()


class AsyncSession(SessionBase):
    mailbox: "AsyncMailbox"

    def __init__(self, handle: Handle, driver: BaseAsyncDriver) -> None:
        super().__init__(handle)
        self._driver = driver
        self.mailbox = AsyncMailbox(handle, self._mail, driver)

    async def append(
        self,
        *messages: Any,
        role: str | None = None,
        key: str | None = None,
        after: int | None = None,
        context: Context | None = None,
    ) -> int:
        return await self._driver.run(append.append(self._handle, messages, role, key, after, context))

    async def context(
        self,
        *,
        system: Any = None,
        tools: Iterable[Any] | None = None,
        recall: str | None = None,
        prefill: bool = False,
    ) -> Context:
        return await self._driver.run(build_context(self._handle, system, tools, recall, prefill))

    def history(self, *, start: int = 0, retracted: bool = False) -> AsyncIterator[Entry]:
        return self._driver.iterate(log.history(self._handle, check_count("start", start), retracted))

    def turn(self, prompt: Any = None, *, key: str | None = None, wait: float = 30) -> "AsyncTurn":
        return AsyncTurn(TurnState(self._handle, prompt, key, wait), self._driver)

    async def run(
        self,
        client: Any,
        prompt: Any = None,
        *,
        tools: Iterable[Any] = (),
        system: Any = None,
        recall: str | None = None,
        on_text: Callable[[str], object] | None = None,
        max_rounds: int = 100,
        key: str | None = None,
        wait: float = 30,
        **request: Any,
    ) -> Answer:
        check_client(client, is_async=True)
        loop = ToolLoop(client, tools, system, recall, max_rounds, request)
        async with self.turn(prompt, key=key, wait=wait) as turn:
            steps = AsyncSteps(loop, turn._state, self._driver, on_text)
            return await self._driver.run(loop.run(turn._state, self._mail, steps))

    async def compact(self, summarizer: Any = None, *, dry_run: bool = False) -> Compaction:
        return await self._driver.run(compaction.compact_now(self._handle, summarizer, dry_run))

    async def summaries(self) -> list[Summary]:
        return await self._driver.run(sessions.summaries(self._handle))

    async def search(self, query: str, limit: int = 10) -> list[Hit]:
        return await self._driver.run(search.search(self._handle, query, limit))

    def recall_tool(self) -> Any:
        from anthropic import beta_async_tool

        async def recall(query: str | None = None, seq: int | None = None, offset: int = 0) -> str:
            return await self._driver.run(recall_tool.recall(self._handle, query, seq, offset))

        return beta_async_tool(recall, **recall_tool.DEFINITION)

    async def pin(self, name: str, text: str) -> None:
        await self._driver.run(sessions.pin(self._handle, name, text))

    async def unpin(self, name: str) -> bool:
        return await self._driver.run(sessions.unpin(self._handle, name))

    async def remind(self, text: str | None) -> None:
        await self._driver.run(sessions.set_note(self._handle, None, text))

    async def rewind(self, seq: int) -> int:
        return await self._driver.run(undo.rewind(self._handle, seq))

    async def fork(self, at: int | None = None, *, id: str | None = None) -> "AsyncSession":
        target = self._fork_target(id)
        await self._driver.run(copies.fork(self._handle, target, at))
        return AsyncSession(target, self._driver)

    async def export(self, file: File, *, form: transcripts.Form = "full") -> int:
        return await self._driver.run(transcripts.export(self._handle, file, form))

    async def redact(self, seq: int) -> None:
        await self._driver.run(undo.redact(self._handle, seq))

    async def delete(self) -> bool:
        return await self._driver.run(sessions.delete(self._handle))

    async def status(self) -> Status:
        return await self._driver.run(sessions.status(self._handle))


class AsyncTurn(TurnBase):
    def __init__(self, state: TurnState, driver: BaseAsyncDriver) -> None:
        self._state, self._driver = state, driver

    async def __aenter__(self) -> Self:
        entering = self._state.begin()
        try:
            await self._driver.run(entering)
        except BaseException:
            await despite_cancellation(self._driver.run(self._state.end(failed=True)))
            raise
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        await despite_cancellation(self._driver.run(self._state.end(failed=kind is not None)))

    async def append(
        self, *messages: Any, role: str | None = None, key: str | None = None, context: Context | None = None
    ) -> int:
        return await self._driver.run(self._state.append(messages, role, key, context))

    async def add_result(self, call_id: str, content: Any, is_error: bool = False) -> int:
        return await self._driver.run(self._state.add_result(call_id, content, is_error))

    async def context(
        self,
        *,
        system: Any = None,
        tools: Iterable[Any] | None = None,
        recall: str | None = None,
        prefill: bool = False,
    ) -> Context:
        return await self._driver.run(
            build_context(self._state.handle, system, tools, recall, prefill, self._state.receipts)
        )

    async def rollback(self) -> None:
        await self._driver.run(self._state.rollback())


class AsyncMailbox:
    def __init__(self, handle: Handle, state: mail.MailboxState, driver: BaseAsyncDriver) -> None:
        self._handle, self._state, self._driver = handle, state, driver

    async def send(
        self,
        to: str,
        body: Any,
        *,
        kind: str = "message",
        key: str | None = None,
        reply_to: Mail | str | None = None,
    ) -> str:
        return await self._driver.run(
            self._state.send(check_name("the recipient", to), body, kind, key, reply_to)
        )

    async def broadcast(
        self, body: Any, *, kind: str = "message", key: str | None = None, reply_to: Mail | str | None = None
    ) -> str:
        return await self._driver.run(self._state.send(None, body, kind, key, reply_to))

    async def receive(self, *, wait: float = 0, after: str | None = None, limit: int = 100) -> list[Mail]:
        return await self._driver.run(self._state.receive(wait, after, limit))

    async def ack(self, *mails: Mail | str) -> None:
        await self._driver.run(self._state.ack(mails))

    async def deliver(self, *, wait: float = 0, after: str | None = None) -> list[Mail]:
        return await self._driver.run(self._state.deliver(after, wait))

    async def latest_id(self) -> str:
        return await self._driver.run(mail.latest_id(self._handle))

    async def agents(self) -> list[str]:
        return await self._driver.run(mail.agents(self._handle))

    async def dead_letters(self) -> list[Mail]:
        return await self._driver.run(mail.dead_letters(self._handle))


for _twin, _documented in (
    (AsyncMemStore, blocking.MemStore),
    (AsyncSession, blocking.Session),
    (AsyncTurn, blocking.Turn),
    (AsyncMailbox, blocking.Mailbox),
):
    _twin.__doc__ = f"`{_documented.__name__}` for asyncio.\n\n{_documented.__doc__}"
    for _name, _method in vars(_twin).items():
        if not _name.startswith("_"):
            getattr(_method, "__func__", _method).__doc__ = getattr(_documented, _name).__doc__
