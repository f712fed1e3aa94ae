"""The asyncio API. `scripts/twin.py` makes it from `blocking.py`: change that."""

import warnings
from collections.abc import AsyncIterator, Callable, Mapping
from datetime import datetime
from types import TracebackType
from typing import Any, Self, Unpack

from memstore._checks import check_name
from memstore._clients.base import SessionBase, StoreBase, TurnBase, local_url
from memstore._clients.model_calls import AsyncSteps, check_client
from memstore._compaction.job import compact_now
from memstore._context.build import Wanted, build_context
from memstore._context.recover import recover
from memstore._mail.mailbox import MailboxState
from memstore._mail.stored import whole_stream
from memstore._policy import Policy
from memstore._redis import scripts
from memstore._redis.drivers import AsyncDriver, BaseAsyncDriver
from memstore._search import find, recall_tool
from memstore._sessions import append, copying, listing, log, notes, status, undo
from memstore._sessions.handle import Handle
from memstore._transcripts import exporting, importing
from memstore._turns.tool_loop import ToolLoop
from memstore._turns.turn import TurnState
from memstore._types import (
    AsyncRedis,
    Cache,
    File,
    Form,
    Json,
    MessageInput,
    ModelClient,
    PolicyFields,
    Role,
    StoreSettings,
    System,
    Tools,
)
from memstore._values import Answer, Compaction, Context, Entry, Hit, Mail, Status, Summary
from memstore.summarizers import Summarizer


class AsyncMemStore(StoreBase):
    """The sessions on one Redis. Make one for each process; tasks may share it.

    `redis` is a URL or a redis-py client. Without it, the store uses `MEMSTORE_REDIS_URL`, or else
    the local server if that is up. Settings come from arguments, then `MEMSTORE_*`, then `.env`.
    """

    _is_async = True

    def __init__(self, redis: str | AsyncRedis | None = None, **settings: Unpack[StoreSettings]) -> None:
        super().__init__(redis, settings)
        self._driver = AsyncDriver(self._client, self._connect)

    @classmethod
    def local(cls, **settings: Unpack[StoreSettings]) -> Self:
        """Start the local server if it is not running, and connect to it."""
        return cls(local_url(settings), **settings)

    def session(
        self,
        id: str | None = None,
        *,
        agent: str | None = None,
        policy: Policy | None = None,
        origin: str | None = None,
        **fields: Unpack[PolicyFields],
    ) -> "AsyncSession":
        """A handle on a session, which comes to exist with its first write. No id makes a new one.

        Handles with different `agent` names see each other's replies as labelled text. Any field of `Policy`
        may be a keyword, and is laid over the stored policy; a `policy` replaces that whole. Either governs
        this handle's contexts, and is stored with its next write for workers and other handles.
        """
        return AsyncSession(Handle(self._backend, id, agent, policy, origin, fields), self._driver)

    async def sessions(self) -> AsyncIterator["AsyncSession"]:
        """Every session, the most recently written first, fetched a page at a time.

        Each that exists throughout comes once. One that is written to before its turn comes at the end.
        """
        async for id in self._driver.iterate(listing.session_ids(self._backend)):
            yield self.session(id)

    async def resume(
        self,
        id: str,
        *,
        agent: str | None = None,
        policy: Policy | None = None,
        **fields: Unpack[PolicyFields],
    ) -> "AsyncSession":
        """A session that must exist, or `SessionNotFound`."""
        session = self.session(check_name("the session id", id), agent=agent, policy=policy, **fields)
        await self._driver.run(status.require(session._handle))
        return session

    async def latest(
        self, *, agent: str | None = None, policy: Policy | None = None, **fields: Unpack[PolicyFields]
    ) -> "AsyncSession":
        """The most recently written session, or `SessionNotFound`."""
        id = await self._driver.run(listing.latest_id(self._backend))
        return self.session(id, agent=agent, policy=policy, **fields)

    async def members(self, group: str, name: str | None = None) -> dict[str, Status]:
        """The sessions that have joined `group`, by their names in it; or only the one called `name`.

        One that no longer exists is given a last time, with `exists` false, and leaves the group.
        """
        return await self._driver.run(listing.members(self._backend, group, name))

    async def import_session(
        self, file: File, id: str | None = None, *, conversation: int | None = None
    ) -> "AsyncSession":
        """Make a session from a path or an open file, whole or not at all. A repeat changes nothing.

        The file is an export, Anthropic, OpenAI or ShareGPT messages, or Claude Code's JSONL. If it
        holds several conversations, `conversation` chooses one, counting from 1. With no `id`, an export
        keeps its own, and any other file is named by its content. An id in other use raises `Conflict`.
        """
        done = await self._driver.run(
            importing.import_session(self._backend, file, id, conversation, warnings.warn)
        )
        return AsyncSession(done.handle, self._driver)

    async def close(self) -> None:
        """Close the connections, unless the client was given by the caller."""
        await self._driver.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()


class AsyncSession(SessionBase):
    """One conversation, as one agent sees it. Get it from `AsyncMemStore.session`."""

    mailbox: "AsyncMailbox"

    def __init__(self, handle: Handle, driver: BaseAsyncDriver) -> None:
        super().__init__(handle)
        self._driver = driver
        self.mailbox = AsyncMailbox(handle, self._mail, driver)

    async def append(
        self,
        *messages: MessageInput,
        role: Role | None = None,
        key: str | None = None,
        after: int | None = None,
        context: Context | Mapping[str, Any] | None = None,
        when: datetime | None = None,
        speaker: str | None = None,
        meta: Json = None,
    ) -> int:
        """Store messages, all or none, and return the last one's `seq`. It never waits for a lock.

        A message is a dict, an SDK response, or a string, which is the user's unless `role` says
        otherwise. A repeat of `key` stores nothing. `after` is the `seq` that must still be last, or
        `Conflict` is raised. `context`, or its `receipt`, names the request that a reply answers; it is
        needed only if this task has built several different ones since its last reply.

        Each entry keeps `when` it was said, its `speaker`, and `meta`, your own JSON, which no model sees.
        """
        prepared, handle = append.prepare_all(messages, role), self._handle
        labels = append.labels(when, speaker, meta, len(prepared))
        return await self._driver.run(
            append.append(handle, prepared, labels, key, after, context, handle.receipts)
        )

    async def context(
        self,
        *,
        system: System | None = None,
        tools: Tools | None = None,
        recall: str | None = None,
        prefill: bool = False,
        cache: Cache = False,
        model: str | None = None,
        native: str | None = None,
    ) -> Context:
        """The request arguments for the next call to Claude: valid, and within the budget.

        `cache=True`, or "1h", places the markers of the prompt cache. `recall` adds the earlier passages that
        best match it. `model` leaves out other models' thinking. With `prefill`, a history that ends on
        the assistant is left so. Raises `ContextTooLarge` if `system`, `tools`, the pins or a document in the
        newest prompt cannot fit.

        An adapter that sends its framework's own items gives their format as `native`. They are then in
        `Context.natives`, and the messages keep their order and ids, without the repairs for Claude.
        """
        wanted = Wanted(system, tools, recall, prefill, native, cache, model)
        return await self._driver.run(build_context(self._handle, wanted, self._handle.receipts))

    async def recover(self, error: BaseException, context: Context) -> bool:
        """If the API's `error` names a stored block of `context`, set that aside, and say whether it did.

        Then build a new context and ask again. It is False for a block in the newest prompt, whose sender
        must be told. An error that depends on the tools, the model or the provider affects only this handle.
        """
        return await self._driver.run(recover(self._handle, error, context))

    async def restore(self, seq: int) -> bool:
        """Bring back what was set aside of the entry at `seq`, and say whether there was any."""
        return await self._driver.run(undo.restore(self._handle, seq))

    def history(
        self,
        *,
        start: int = 0,
        retracted: bool = False,
        before: int | None = None,
        limit: int | None = None,
        reverse: bool = False,
    ) -> AsyncIterator[Entry]:
        """The entries from `start` and before `before`, as appended, whether summarised or not.

        `limit` counts the entries given, so `history(reverse=True, limit=20)` is the last 20, newest first.
        """
        return self._driver.iterate(log.history(self._handle, start, retracted, before, limit, reverse))

    async def entry(self, seq: int) -> Entry:
        """The entry at `seq`, even if it was retracted. Raises `InvalidArgument` if the log is shorter."""
        return await self._driver.run(log.entry(self._handle, seq))

    async def configure(self, **fields: Unpack[PolicyFields]) -> None:
        """Change these fields of the stored policy now. The others stay, and derived defaults follow."""
        await self._driver.run(self._handle.configure(fields))

    def turn(
        self, prompt: MessageInput | None = None, *, key: str | None = None, wait: float = 30
    ) -> "AsyncTurn":
        """Take the session's turn for a `async with` block, waiting up to `wait` seconds, and store `prompt`.

        If the block raises before any reply is stored, the prompt is retracted. A repeated `key`
        reopens its turn, with no second prompt.
        """
        return AsyncTurn(TurnState(self._handle, prompt, key, wait), self._driver)

    async def run(
        self,
        client: ModelClient,
        prompt: MessageInput | None = None,
        *,
        tools: Tools = (),
        system: System | None = None,
        recall: str | None = None,
        cache: Cache = True,
        on_text: Callable[[str], object] | None = None,
        max_rounds: int = 100,
        key: str | None = None,
        wait: float = 30,
        **request: Any,
    ) -> Answer:
        """Run one turn to its end with an anthropic client, running the tools that the model calls.

        `tools` are the SDK's (`@beta_async_tool`); parallel calls run side by side, and each result is stored
        as it finishes. Mail is delivered between rounds. With `on_text`, replies are streamed to it.
        `request` goes to `messages.create`, and must have `model` and `max_tokens`. It places cache
        markers unless `request` has a `cache_control`, and it calls `recover` when the API refuses a block.
        """
        check_client(client, is_async=True)
        loop = ToolLoop(client, tools, system, recall, max_rounds, request, cache)
        async with self.turn(prompt, key=key, wait=wait) as turn:
            steps = AsyncSteps(loop, turn._state, self._driver, on_text)
            return await self._driver.run(loop.run(turn._state, self._mail, steps))

    async def compact(
        self, summarizer: str | Summarizer | None = None, *, dry_run: bool = False
    ) -> Compaction:
        """Summarise all but the recent messages now, in this process, whatever the threshold or cooldown.

        `summarizer` is "anthropic", "extractive", "module:object" or a function; by default the setting.
        """
        return await self._driver.run(compact_now(self._handle, summarizer, dry_run))

    async def summaries(self) -> list[Summary]:
        """The summaries in force, oldest first."""
        return await self._driver.run(log.summaries(self._handle))

    async def search(self, query: str, limit: int = 10) -> list[Hit]:
        """The messages that best match `query`, from the whole history, best first."""
        return await self._driver.run(find.search(self._handle, query, limit))

    def recall_tool(self) -> Any:
        """An SDK tool with which the model searches this session, and reads a message by its `seq`."""
        from anthropic import beta_async_tool

        async def recall(query: str | None = None, seq: int | None = None, offset: int = 0) -> str:
            return await self._driver.run(recall_tool.recall(self._handle, query, seq, offset))

        return beta_async_tool(recall, **recall_tool.DEFINITION)

    async def pin(self, name: str, text: str) -> None:
        """Keep `text` word for word in every context, in place of any pin of that name."""
        await self._driver.run(notes.pin(self._handle, name, text))

    async def unpin(self, name: str) -> bool:
        """Remove a pin, and say whether there was one."""
        return await self._driver.run(notes.unpin(self._handle, name))

    async def pins(self) -> dict[str, str]:
        """The text of each pin, by its name."""
        stored = await self._driver.run(notes.read_notes(self._handle))
        return notes.pins_in(stored)

    async def remind(self, text: str | None) -> None:
        """Set the one reminder, which follows the newest prompt in every context. None clears it."""
        await self._driver.run(notes.set_note(self._handle, None, text))

    async def reminder(self) -> str | None:
        """The reminder's text, if there is one."""
        stored = await self._driver.run(notes.read_notes(self._handle))
        return notes.reminder_in(stored)

    async def rewind(self, seq: int, *, before: int | None = None) -> int:
        """Retract every message from `seq` on, or up to `before`, and say how many. They stay in the log."""
        return await self._driver.run(undo.rewind(self._handle, seq, before))

    async def fork(self, at: int | None = None, *, id: str | None = None) -> "AsyncSession":
        """A separate copy of the messages before `at`, with their summaries, the pins and the policy."""
        target = self._fork_target(id)
        await self._driver.run(copying.fork(self._handle, target, at))
        return AsyncSession(target, self._driver)

    async def export(self, file: File, *, form: Form = "full") -> int:
        """Write the session as it is now to a path (atomically) or an open file. Says how many messages.

        `import_session` restores the "full" form whole. "messages" is one bare message a line, and
        "markdown" is for reading; both leave out what was retracted.
        """
        return await self._driver.run(exporting.export(self._handle, file, form))

    async def redact(self, seq: int) -> None:
        """Erase one message for good, with its mail copies and every summary that ends after it."""
        await self._driver.run(undo.redact(self._handle, seq))

    async def delete(self) -> bool:
        """Erase the whole session, and say whether it existed."""
        return await self._driver.run(undo.delete(self._handle))

    async def status(self) -> Status:
        """The session's figures, and why it is or is not being compacted."""
        return await self._driver.run(status.status(self._handle))

    async def join(self, group: str, name: str) -> None:
        """List this session in `group` under `name`, for `AsyncMemStore.members`.

        A listing drops a session that does not exist, so join after the first write.
        """
        await self._driver.run(listing.join(self._handle, group, name))

    async def memo(self) -> Any:
        """What `set_memo` stored, or None if the log has changed since."""
        return await self._driver.run(notes.read_memo(self._handle))

    async def set_memo(self, value: Json, status: Status) -> None:
        """Keep a JSON value that was worked out from the log as it was at `status`.

        It spares other processes the reading, and holds up to 1 MiB. `redact` erases it.
        """
        await self._driver.run(notes.set_memo(self._handle, value, status))


class AsyncTurn(TurnBase):
    """One holder's turn on a session. Its writes are stored at once, and refused if its lease is lost."""

    def __init__(self, state: TurnState, driver: BaseAsyncDriver) -> None:
        self._state, self._driver = state, driver

    async def __aenter__(self) -> Self:
        entering = self._state.begin()
        try:
            await self._driver.run(entering)
        except BaseException:
            await self._driver.clean_up(
                self._state.end(failed=True)
            )  # The prompt may be stored, unknown to us.
            raise
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        await self._driver.clean_up(self._state.end(failed=kind is not None))

    async def append(
        self,
        *messages: MessageInput,
        role: Role | None = None,
        key: str | None = None,
        context: Context | Mapping[str, Any] | None = None,
        when: datetime | None = None,
        speaker: str | None = None,
        meta: Json = None,
    ) -> int:
        """As `AsyncSession.append`, but a string needs `role`. Append a reply before running its tools."""
        labels = append.labels(when, speaker, meta, len(messages))
        return await self._driver.run(self._state.append(messages, role, labels, key, context))

    async def add_result(self, call_id: str, content: Json, is_error: bool = False) -> int:
        """Store the result of an open call: text, content blocks, or any JSON value. Tasks may share it."""
        return await self._driver.run(self._state.add_result(call_id, content, is_error))

    async def context(
        self,
        *,
        system: System | None = None,
        tools: Tools | None = None,
        recall: str | None = None,
        prefill: bool = False,
        cache: Cache = False,
        model: str | None = None,
        native: str | None = None,
    ) -> Context:
        """As `AsyncSession.context`."""
        wanted = Wanted(system, tools, recall, prefill, native, cache, model)
        return await self._driver.run(self._state.context(wanted))

    async def rewind(self, seq: int, *, before: int | None = None) -> int:
        """As `AsyncSession.rewind`."""
        return await self._driver.run(self._state.rewind(seq, before))

    async def rollback(self) -> None:
        """Retract all that this turn has written, replies included. Others' messages stay."""
        await self._driver.run(self._state.rollback())


class AsyncMailbox:
    """An agent's mailbox in one session. Its replicas share it."""

    def __init__(self, handle: Handle, state: MailboxState, driver: BaseAsyncDriver) -> None:
        self._handle, self._state, self._driver = handle, state, driver

    async def send(
        self,
        to: str,
        body: Json,
        *,
        kind: str = "message",
        key: str | None = None,
        reply_to: Mail | str | None = None,
    ) -> str:
        """Send text or any JSON value, and return the mail's id. A repeat of `key` sends nothing."""
        return await self._driver.run(
            self._state.send(check_name("the recipient", to), body, kind, key, reply_to)
        )

    async def broadcast(
        self, body: Json, *, kind: str = "message", key: str | None = None, reply_to: Mail | str | None = None
    ) -> str:
        """Send to every other agent of the session: to all of them, or if a mailbox is full, to none."""
        return await self._driver.run(self._state.send(None, body, kind, key, reply_to))

    async def receive(self, *, wait: float = 0, after: str | None = None, limit: int = 100) -> list[Mail]:
        """Take waiting mail, blocking up to `wait` seconds for some. With `after`, only mail after that id.

        Mail that is not acknowledged within `mail_ttl` is handed out again.
        """
        return await self._driver.run(self._state.receive(wait, after, limit))

    async def ack(self, *mails: Mail | str) -> None:
        """Say that mail has been dealt with, which deletes it."""
        await self._driver.run(self._state.ack(mails))

    async def deliver(self, *, wait: float = 0, after: str | None = None) -> list[Mail]:
        """Move waiting mail into the history, exactly once, and return it. A shutdown is only returned.

        `wait` and `after` are as in `receive`.
        """
        return await self._driver.run(self._state.deliver(after, wait))

    async def latest_id(self) -> str:
        """The id of the session's newest mail, to give as `after`."""
        overview = await self._driver.run(scripts.mail_overview(self._handle))
        return overview.newest

    async def agents(self) -> list[str]:
        """The agents that have sent, read or been sent mail in this session."""
        overview = await self._driver.run(scripts.mail_overview(self._handle))
        return sorted(overview.agents)

    async def dead_letters(self) -> list[Mail]:
        """The session's mail that was handed out `mail_tries` times and never acknowledged."""
        return await self._driver.run(whole_stream(self._handle, "dead"))
