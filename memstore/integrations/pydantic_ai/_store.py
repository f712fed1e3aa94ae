"""The framework's `ConversationStore`."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pydantic_ai import RunContext, conversation_store
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.conversation_store import (
    ConversationConflict,
    ConversationDetails,
    ConversationEntry,
    ConversationRecord,
)

from memstore import (
    AsyncMemStore,
    AsyncOwner,
    AsyncSession,
    Conflict,
    InvalidArgument,
    MemStore,
    MemStoreError,
    Owner,
    Policy,
    SessionNotFound,
)
from memstore.adapters import for_asyncio
from memstore.integrations.pydantic_ai import _record
from memstore.integrations.pydantic_ai._capability import SessionContext
from memstore.integrations.pydantic_ai._history import (
    EntryId,
    Seen,
    entries_of,
    line_to,
    links_of,
    runs_of,
    seen,
)
from memstore.integrations.pydantic_ai._record import Stored
from memstore.integrations.pydantic_ai._translate import mark_of

_Source = MemStore | AsyncMemStore | Owner | AsyncOwner


class _NoEntry(KeyError):
    """No conversation that this store reaches has an entry of this id."""


class ConversationStore(conversation_store.ConversationStore):
    """Keeps each conversation in the session of the same id. A conversation's `scope` is that one's owner.

    `agent` and `policy` are as in `MemStore.session`. Given an owner, it has that owner's sessions alone.
    A blocking store also serves `run_sync`, and any number of event loops.
    """

    def __init__(
        self,
        source: MemStore | AsyncMemStore | Owner | AsyncOwner,
        *,
        agent: str | None = None,
        policy: Policy | None = None,
    ) -> None:
        if not isinstance(source, _Source):
            raise InvalidArgument(
                f"ConversationStore takes a store or an owner, not a {type(source).__name__}"
            )
        source.session(agent=agent, policy=policy)  # Checks them.
        self._source, self._agent, self._policy = source, agent, policy
        self._receipts: dict[str, dict[str, Any]] = {}

    def context(
        self, *, scope: str | Callable[[RunContext[Any]], str] | None = None
    ) -> AbstractCapability[Any]:
        """A capability that sends the model the session's context, with the run's unsaved messages.

        Put it last in `capabilities`. It stores nothing. Conversations that have a scope need `scope`: the
        name, or a function that gives it for each run.
        """

        def session_for(run: RunContext[Any]) -> AsyncSession:
            name = scope(run) if callable(scope) else scope
            if scope is not None and not (isinstance(name, str) and name):
                raise InvalidArgument(f"the scope of this run is {name!r:.80}; it must be an owner's name")
            return self._session(run.conversation_id or "", name)

        return SessionContext(session_for, self._receipts)

    def _within(self, scope: str | None) -> _Source:
        if isinstance(self._source, MemStore | AsyncMemStore):
            return self._source if scope is None else self._source.owner(scope)
        if scope not in (None, self._source.name):
            raise InvalidArgument(
                f"this store has only the conversations of {self._source.name!r}, not of {scope!r:.80}; "
                "leave scope= out, or give ConversationStore the whole store"
            )
        return self._source

    def _session(self, id: str, scope: str | None = None) -> AsyncSession:
        return for_asyncio(self._within(scope).session(id, agent=self._agent, policy=self._policy))

    async def _sessions(self, scope: str | None = None) -> AsyncIterator[AsyncSession]:
        """The most recently written first."""
        listed: Any = self._within(scope).sessions()
        is_async = isinstance(listed, AsyncIterator)
        while each := await (anext(listed, None) if is_async else asyncio.to_thread(next, listed, None)):
            yield self._session(each.id, scope)

    async def read_record(self, conversation_id: str) -> ConversationRecord | None:
        """The record of any session that has an entry, whoever wrote it."""
        with suppress(SessionNotFound):
            return (await _record.read(self._session(conversation_id))).record
        return None

    async def read_records(
        self, *, scope: str | None = None, limit: int | None = None
    ) -> Sequence[ConversationRecord]:
        """The most recently saved first. With a `limit`, it reads about that many sessions."""
        records: list[ConversationRecord] = []
        async for session in self._sessions(scope):
            with suppress(SessionNotFound):
                stored = await _record.read(session)
                records += filter(None, [stored.record])
                # A session may have been written to since its save, but none of the rest was saved later.
                written = stored.status.updated_at or 0
                if limit is not None and sum(r.updated_at.timestamp() >= written for r in records) >= limit:
                    break
        return sorted(records, key=lambda record: record.updated_at, reverse=True)[:limit]

    async def read_history(self, head_id: str | None, *, limit: int | None = None) -> list[ConversationEntry]:
        """Reads a page at a time, and with a `limit` no further back than that."""
        if head_id is None or limit == 0:
            return []
        entries = entries_of(await self._line_to(head_id, None if limit is None else limit + 1))
        return entries[-limit:] if limit else entries

    async def read_entry(self, entry_id: str) -> ConversationEntry:
        """Raises `KeyError` if there is none. An id that was not read from this store takes a full scan."""
        return (await self.read_history(entry_id, limit=1))[0]

    async def _line_to(self, id: str, limit: int | None = None) -> list[Seen]:
        if isinstance(id, EntryId):
            with suppress(SessionNotFound):
                session = self._session(id.session)
                if line := await line_to(session, id, limit) or await _search(session, id):
                    return line
        else:
            async for session in self._sessions():
                with suppress(SessionNotFound):
                    if line := await _search(session, id):
                        return line
        raise _NoEntry(id)

    async def write_record(
        self,
        record: ConversationRecord,
        *,
        new_entries: Sequence[ConversationEntry] = (),
        expected_revision: str | None,
    ) -> None:
        """Stores the record and the entries in one step. Others' appends and mail are no conflict."""
        session = self._session(record.conversation_id, record.scope)
        while True:
            try:
                with suppress(Conflict):  # Something was appended after the read.
                    return await self._write(session, record, new_entries, expected_revision)
            except (SessionNotFound, _NoEntry):
                raise ConversationConflict(session.id) from None

    async def _write(
        self,
        session: AsyncSession,
        record: ConversationRecord,
        new: Sequence[ConversationEntry],
        revision: str | None,
    ) -> None:
        stored = await _record.read(session)
        if stored.revision != revision:
            raise ConversationConflict(session.id)
        base = new[0].parent_id if new else record.head_id
        ids = [base, *(entry.id for entry in new)]
        if [*(entry.parent_id for entry in new), record.head_id] != ids:
            raise ConversationConflict(session.id, message="new_entries must be one chain up to head_id")
        if stored.record:
            record = replace(record, title=stored.record.title, metadata=stored.record.metadata)

        kept, copies = await self._way_to(base, session, stored)
        left = await _left_after(kept, session, stored, record, is_a_save=bool(new))
        leaves = [left[0].entry.seq, left[-1].entry.seq + 1] if left else None
        counted = {mark_of(entry.message) for entry in entries_of(left)}
        entries = [(e, False) for e in copies] + [(e, mark_of(e.message) not in counted) for e in new]
        known = stored.branches
        branches = {tip: known.get(tip) or runs_of(await _search(session, tip)) for tip in record.branches}
        if not all(branches.values()):
            raise ConversationConflict(session.id)
        written = _record.to_entries(stored, record, entries, branches, leaves)
        await session.append(*written, after=stored.status.last_seq, context=self._receipts.get(session.id))
        self._receipts.pop(session.id, None)
        with suppress(MemStoreError):  # It is saved, and the next read would finish this.
            await _record.leave(session, leaves)

    async def _way_to(
        self, base: str | None, session: AsyncSession, stored: Stored
    ) -> tuple[int, list[ConversationEntry]]:
        """For a history that ends on `base`: the seq up to which the session has it, and what to copy in."""
        head = stored.record.head_id if stored.record else None
        base = head if base == head else base
        if base is None:
            return -1, []
        if isinstance(base, EntryId) and base.session == session.id and head and not base.branch:
            return base.seq, []
        line, current = await self._line_to(base), await self._line_to(head) if head else []
        shared = 0
        while shared < min(len(line), len(current)) and line[shared].id == current[shared].id:
            shared += 1
        return current[shared - 1].entry.seq if shared else -1, entries_of(line)[shared:]

    async def write_details(
        self,
        conversation_id: str,
        details: ConversationDetails,
        *,
        expected_revision: str,
        expected: ConversationDetails | None = None,
    ) -> ConversationRecord:
        """The title also becomes the session's, for memstore's own lists."""
        session = self._session(conversation_id)
        with suppress(SessionNotFound):
            while (stored := await _record.read(session)).record and stored.revision == expected_revision:
                if any(getattr(stored.record, name) != value for name, value in (expected or {}).items()):
                    break
                record = replace(stored.record, **details)
                with suppress(Conflict):
                    written = _record.to_entries(stored, record, [], stored.branches)
                    await session.append(*written, after=stored.status.last_seq)
                    if "title" in details:
                        with suppress(MemStoreError):  # A session's title has a limit on its length.
                            await session.update(title=record.title)
                    return record
        raise ConversationConflict(conversation_id)

    async def delete_record(self, conversation_id: str, *, expected_revision: str) -> None:
        """Erases the session, with every branch. Forks have their own copies."""
        record = await self.read_record(conversation_id)
        with suppress(SessionNotFound):
            if record and record.revision == expected_revision:
                await self._session(conversation_id, record.scope).delete()
                return
        raise ConversationConflict(conversation_id)


async def _search(session: AsyncSession, id: str) -> list[Seen]:
    """The history up to an entry on any of the session's branches. It is empty if there is none."""
    record = (await _record.read(session)).record
    for tip in [record.head_id, *record.branches] if record else []:
        line = await line_to(session, tip) if isinstance(tip, EntryId) else []
        if id in (ids := [each.id for each in line]):
            return line[: ids.index(EntryId(id)) + 1]
    return []


async def _left_after(
    kept: int, session: AsyncSession, stored: Stored, record: ConversationRecord, *, is_a_save: bool
) -> list[Seen]:
    """What a write leaves behind. That is not what others have appended since its writer read the record."""
    entries = session.history(start=kept + 1, before=stored.status.messages)
    left = [each async for entry in entries if (each := seen(session, entry))]

    def is_news(each: Seen) -> bool:
        return each.entry.seq > stored.written_at and not links_of(each.entry)

    while left and is_news(left[-1]) and left[-1].id not in record.branches:
        left.pop()
    if is_a_save and any(map(is_news, left)):
        raise ConversationConflict(
            session.id,
            message=f"saving conversation {session.id!r} would replace messages that others have appended; "
            "load it again, and to rewrite its history use branch()",
        )
    return left
