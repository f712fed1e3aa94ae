"""The SDK's `SessionStore` protocol."""

import asyncio
import contextlib
from typing import cast
from weakref import WeakValueDictionary

from claude_agent_sdk import (
    SessionKey,
    SessionListSubkeysKey,
    SessionStoreEntry,
    SessionStoreListEntry,
    SessionSummaryEntry,
)

from memstore import AsyncMemStore, AsyncOwner, AsyncSession, InvalidArgument, MemStoreError, Status
from memstore.integrations.claude_agent_sdk._mirror import Mirror
from memstore.integrations.claude_agent_sdk._names import Path, child_of, member_name, path_of, session_id
from memstore.integrations.claude_agent_sdk._translate import FORMAT, NewLine, to_line

_FIELDS = ("project_key", "session_id", "subpath")


class SessionStore:
    """Pass it as `ClaudeAgentOptions(session_store=...)`, and any machine can resume the SDK's sessions.

    Each transcript is a session that workers leave alone, since Claude Code compacts its own.
    With an `owner`'s name, or an `AsyncOwner` for `store`, it has that owner's transcripts alone.
    """

    def __init__(self, store: AsyncMemStore | AsyncOwner, *, owner: str | None = None) -> None:
        if not isinstance(store, AsyncMemStore | AsyncOwner):
            raise InvalidArgument(
                f"SessionStore takes an AsyncMemStore or an AsyncOwner, not a {type(store).__name__}"
            )
        if owner is not None:
            if isinstance(store, AsyncOwner):
                raise InvalidArgument("an AsyncOwner is the owner already; leave owner= out")
            store = store.owner(owner)
        self._owner = store.name if isinstance(store, AsyncOwner) else None
        self._store, self._mirror = store, Mirror()
        self._appending: WeakValueDictionary[Path, asyncio.Lock] = WeakValueDictionary()

    def session(self, key: SessionKey) -> AsyncSession:
        """The session that holds a transcript, to search, export or redact it."""
        return self._session(path_of(key, *_FIELDS))

    def _session(self, path: Path) -> AsyncSession:
        return self._store.session(session_id(self._owner, path), origin=FORMAT, enabled=False)

    async def append(self, key: SessionKey, entries: list[SessionStoreEntry]) -> None:
        """Store the entries, all or none, but for those whose `uuid` the transcript already has."""
        path = path_of(key, *_FIELDS)
        given = [NewLine(line, f"entry {n} of {len(entries)}") for n, line in enumerate(entries, 1)]
        if not given:
            return
        session, listing = self._session(path), (session_id(self._owner, path[:-1]), member_name(path))
        async with self._appending.setdefault(path, asyncio.Lock()):  # In the order of the calls.
            await session.join(*listing)  # First, so that it is listed whenever its writer dies.
            if await self._mirror.add(session, _key(path), given):
                with contextlib.suppress(MemStoreError):  # A listing may have found it absent just before.
                    await session.join(*listing)

    async def load(self, key: SessionKey) -> list[SessionStoreEntry] | None:
        """The whole transcript as it was appended, or None if there is none."""
        lines = [line async for entry in self.session(key).history() if (line := to_line(entry)) is not None]
        return cast(list[SessionStoreEntry], lines) or None

    async def list_sessions(self, project_key: str) -> list[SessionStoreListEntry]:
        """The project's sessions, each with the time of its last write by Redis's clock."""
        found = await self._children(path_of({"project_key": project_key}, "project_key"))
        return [{"session_id": path[1], "mtime": _mtime(status)} for path, status in found]

    async def list_session_summaries(self, project_key: str) -> list[SessionSummaryEntry]:
        """The SDK's own summary of each of the project's sessions, without reading their transcripts."""
        summaries: list[SessionSummaryEntry] = []
        for path, status in await self._children(path_of({"project_key": project_key}, "project_key")):
            data = await self._mirror.summary_data(self._session(path), _key(path))
            summaries.append({"session_id": path[1], "mtime": _mtime(status), "data": data})
        return summaries

    async def delete(self, key: SessionKey) -> None:
        """Erase a transcript. A main one takes its subagents' with it."""
        path = path_of(key, *_FIELDS)
        below = [child for child, _ in await self._children(path)] if len(path) == 2 else []
        for doomed in (*below, path):
            await self._session(doomed).delete()
        await self._children(path[:-1], member_name(path))

    async def list_subkeys(self, key: SessionListSubkeysKey) -> list[str]:
        """The subpaths of a session's subagents' transcripts."""
        return [path[2] for path, _ in await self._children(path_of(key, *_FIELDS[:2]))]

    async def _children(self, parent: Path, name: str | None = None) -> list[tuple[Path, Status]]:
        """Asking for a group takes those that are gone off it."""
        found = []
        for member, status in (await self._store.members(session_id(self._owner, parent), name)).items():
            path = child_of(parent, member)
            if status.exists:
                found.append((path, status))
            elif len(path) == 2:
                await self._children(path)
        return found


def _key(path: Path) -> SessionKey:
    return cast(SessionKey, dict(zip(_FIELDS, path, strict=False)))


def _mtime(status: Status) -> int:
    return int((status.updated_at or 0) * 1000)
