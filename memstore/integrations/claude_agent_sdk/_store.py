"""The SDK's `SessionStore` protocol."""

import asyncio
import contextlib
from dataclasses import replace
from typing import cast
from weakref import WeakValueDictionary

from claude_agent_sdk import (
    SessionKey,
    SessionListSubkeysKey,
    SessionStoreEntry,
    SessionStoreListEntry,
    SessionSummaryEntry,
)

from memstore import AsyncMemStore, AsyncSession, InvalidArgument, MemStoreError
from memstore._ops.sessions import Snapshot
from memstore.integrations.claude_agent_sdk import _index, _mirror
from memstore.integrations.claude_agent_sdk._index import Path, path_of
from memstore.integrations.claude_agent_sdk._translate import FORMAT, to_entry

_FIELDS = ("project_key", "session_id", "subpath")
_AT_ONCE = 8  # Sessions that a listing asks about together.


class SessionStore:
    """Pass it as `ClaudeAgentOptions(session_store=...)`, and any machine can resume the SDK's sessions.

    Each transcript is a session that workers leave alone, since Claude Code compacts its own.
    """

    def __init__(self, store: AsyncMemStore) -> None:
        if not isinstance(store, AsyncMemStore):
            raise InvalidArgument(f"SessionStore takes an AsyncMemStore, not a {type(store).__name__}")
        self._store, self._backend, self._run = store, store._backend, store._driver.run
        self._policy = replace(self._backend.default_policy, enabled=False)
        self._appending: WeakValueDictionary[Path, asyncio.Lock] = WeakValueDictionary()

    def session(self, key: SessionKey) -> AsyncSession:
        """The session that holds a transcript, to search, export or redact it."""
        return self._session(path_of(key, *_FIELDS))

    def _session(self, path: Path) -> AsyncSession:
        return self._store.session(_index.session_id(path), policy=self._policy, origin=FORMAT)

    async def append(self, key: SessionKey, entries: list[SessionStoreEntry]) -> None:
        """Store the entries, all or none, but for those whose `uuid` the transcript already has."""
        path = path_of(key, *_FIELDS)
        given = [to_entry(line, f"entry {n} of {len(entries)}") for n, line in enumerate(entries, 1)]
        if not given:
            return
        async with self._appending.setdefault(path, asyncio.Lock()):  # In the order of the calls.
            await self._run(_index.enter(self._backend, path))
            if await self._run(_mirror.add(self._session(path)._handle, _key(path), given)):
                with contextlib.suppress(MemStoreError):  # A listing may have found it absent just before.
                    await self._run(_index.enter(self._backend, path))

    async def load(self, key: SessionKey) -> list[SessionStoreEntry] | None:
        """The whole transcript as it was appended, or None if there is none."""
        lines = await self._run(_mirror.load(self.session(key)._handle))
        return cast(list[SessionStoreEntry], lines) or None

    async def list_sessions(self, project_key: str) -> list[SessionStoreListEntry]:
        """The project's sessions, each with the time of its last write by Redis's clock."""
        found = await self._children(path_of({"project_key": project_key}, "project_key"))
        return [{"session_id": path[1], "mtime": _mtime(snapshot)} for path, snapshot in found]

    async def list_session_summaries(self, project_key: str) -> list[SessionSummaryEntry]:
        """The SDK's own summary of each of the project's sessions, without reading their transcripts."""
        summaries: list[SessionSummaryEntry] = []
        for path, snapshot in await self._children(path_of({"project_key": project_key}, "project_key")):
            data = await self._run(_mirror.summary_data(self._session(path)._handle, _key(path), snapshot))
            summaries.append({"session_id": path[1], "mtime": _mtime(snapshot), "data": data})
        return summaries

    async def delete(self, key: SessionKey) -> None:
        """Erase a transcript. A main one takes its subagents' with it."""
        path = path_of(key, *_FIELDS)
        below = await self._run(_index.children(self._backend, path)) if len(path) == 2 else []
        for doomed in (*below, path):
            await self._session(doomed).delete()
        await self._run(_index.look_up(self._backend, path))

    async def list_subkeys(self, key: SessionListSubkeysKey) -> list[str]:
        """The subpaths of a session's subagents' transcripts."""
        return [path[2] for path, _ in await self._children(path_of(key, *_FIELDS[:2]))]

    async def _children(self, parent: Path) -> list[tuple[Path, Snapshot]]:
        paths = await self._run(_index.children(self._backend, parent))
        snapshots: list[Snapshot | None] = []
        for start in range(0, len(paths), _AT_ONCE):
            asking = [_index.look_up(self._backend, path) for path in paths[start : start + _AT_ONCE]]
            snapshots += await asyncio.gather(*map(self._run, asking))
        return [(path, snapshot) for path, snapshot in zip(paths, snapshots, strict=True) if snapshot]


def _key(path: Path) -> SessionKey:
    return cast(SessionKey, dict(zip(_FIELDS, path, strict=False)))


def _mtime(snapshot: Snapshot) -> int:
    return int(float(snapshot.state["updated"]) * 1000)
