"""Transcripts' copies in sessions: adding the lines that are new, and keeping the SDK's summary of each."""

import contextlib
from typing import Any

from claude_agent_sdk import SessionKey, SessionSummaryEntry, fold_session_summary

from memstore import AsyncSession, Conflict, Entry, MemStoreError, Status
from memstore.adapters import Translated
from memstore.integrations.claude_agent_sdk._translate import NewLine, reply_counted_by, to_line, uuid_in

_MOST_UUIDS = 200_000  # About 32 MB.
_LEAST_UUIDS = 25  # What a transcript's summary weighs.


class _Seen:
    """What this process has read of a log, so that only new entries are read."""

    def __init__(self, stamp: str = "") -> None:
        self.stamp = stamp
        self.count = 0
        self.last: object = None
        self.uuids: set[str | None] = set()
        self.counted: set[str] = set()
        """The ids of the replies whose usage the session has, even if their lines were undone."""
        self.summary: SessionSummaryEntry | None = None

    @property
    def size(self) -> int:
        return len(self.uuids) + len(self.counted) + _LEAST_UUIDS

    def entries_for(self, lines: list[NewLine]) -> list[Translated]:
        """Of those that are new. A reply has a line for each block, all with its usage, so one is counted."""
        new: dict[object, NewLine] = {}
        for index, line in enumerate(lines):
            if line.uuid is None or line.uuid not in self.uuids:
                new.setdefault(line.uuid or index, line)
        last = {id: line for line in new.values() if (id := line.reply_id) and id not in self.counted}
        counted = set(last.values())
        return [line.entry(is_counted=line in counted) for line in new.values()]

    async def read_up_to(self, session: AsyncSession, key: SessionKey, count: int) -> bool:
        """False if the last entry that was read has been replaced, as a failover can do."""
        async for entry in session.history(start=max(0, self.count - 1), before=count, retracted=True):
            if entry.seq < self.count and _identity(entry) != self.last:
                return False
            line: Any = to_line(entry) if entry.seq >= self.count and not entry.retracted else None
            if line is not None:
                self.uuids.add(uuid_in(entry.native))
                self.summary = fold_session_summary(self.summary, key, [line])
            if reply_id := reply_counted_by(entry):
                self.counted.add(reply_id)
            self.count, self.last = entry.seq + 1, _identity(entry)
        return self.count == count


def _identity(entry: Entry) -> object:
    return entry.at, uuid_in(entry.native)


class Mirror:
    def __init__(self) -> None:
        self._seen: dict[str, _Seen] = {}
        """The least recently used first. One is taken out while it is used."""
        self._size = 0

    def _take(self, session: AsyncSession) -> _Seen | None:
        return self._forget(session.id) if session.id in self._seen else None

    def _forget(self, id: str) -> _Seen:
        self._size -= self._seen[id].size
        return self._seen.pop(id)

    def _keep(self, session: AsyncSession, seen: _Seen) -> None:
        self._take(session)
        self._seen[session.id] = seen
        self._size += seen.size
        while self._size > _MOST_UUIDS and len(self._seen) > 1:
            self._forget(next(iter(self._seen)))

    async def add(self, session: AsyncSession, key: SessionKey, lines: list[NewLine]) -> bool:
        """Append those whose uuid is new, if the log is still as it was read. Says if that created it."""
        seen = self._take(session)
        while True:
            seen, status = await _catch_up(session, key, seen)
            with contextlib.suppress(Conflict):
                if new := seen.entries_for(lines):
                    await session.append(*new, after=status.last_seq)
                break
        # The SDK would answer an error by sending the batch again, and lines with no uuid would be doubled.
        with contextlib.suppress(MemStoreError):
            await self._summarise(session, key, seen)
        return not status.exists

    async def summary_data(self, session: AsyncSession, key: SessionKey) -> dict[str, Any]:
        data: dict[str, Any] | None = await session.memo()
        return await self._summarise(session, key, self._take(session)) if data is None else data

    async def _summarise(self, session: AsyncSession, key: SessionKey, seen: _Seen | None) -> dict[str, Any]:
        seen, status = await _catch_up(session, key, seen)
        data = dict(seen.summary["data"]) if seen.summary else {}
        if status.exists and "subpath" not in key:
            with contextlib.suppress(MemStoreError):  # The next listing can work it out again.
                await session.set_memo(data, status)
        self._keep(session, seen)
        return data


async def _catch_up(session: AsyncSession, key: SessionKey, seen: _Seen | None) -> tuple[_Seen, Status]:
    while (status := await session.status()).exists:
        if seen is None or seen.stamp != status.stamp or seen.count > status.messages:
            seen = _Seen(status.stamp)
        if await seen.read_up_to(session, key, status.messages):
            return seen, status
        seen = None
    return _Seen(), status
