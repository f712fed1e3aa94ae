"""One transcript's copy in a session: adding the lines that are new, and keeping the SDK's summary of it."""

import contextlib
from typing import Any

from claude_agent_sdk import SessionKey, SessionSummaryEntry, fold_session_summary

from memstore._errors import Conflict, MemStoreError
from memstore._messages import Prepared, Translated
from memstore._ops.append import append_prepared
from memstore._ops.digests import store_digest, stored_digest
from memstore._ops.handle import Handle
from memstore._ops.log import Scan
from memstore._ops.receipts import Receipts
from memstore._ops.sessions import Snapshot, read_snapshot
from memstore._rows import decode_row
from memstore._store.effects import Op
from memstore.integrations.claude_agent_sdk._translate import Line, to_line, uuid_in

_BYTES_A_UUID = 160


class _Seen:
    """What this process has read of the log. The store caches it, so only new entries are read."""

    def __init__(self, version: object = None) -> None:
        self.version = version
        self.count = 0
        self.last_writer = ""
        self.uuids: set[str | None] = set()
        self.summary: SessionSummaryEntry | None = None

    def read_up_to(self, handle: Handle, key: SessionKey, count: int) -> Op[bool]:
        """False if the last entry that was read has been replaced, as a failover can do."""
        scan = Scan(handle, max(0, self.count - 1), count)
        while page := (yield from scan.page()):
            lines: list[Any] = []
            for row in map(decode_row, page.raw):
                if row.seq < self.count and row.id != self.last_writer:
                    return False
                if row.seq >= self.count and not page.run_at(row.seq) and (line := to_line(row)) is not None:
                    lines.append(line)
                    self.uuids.add(uuid_in(row.native))
                self.count, self.last_writer = row.seq + 1, row.id
            self.summary = fold_session_summary(self.summary, key, lines)
        return self.count == count


def _catch_up(handle: Handle, key: SessionKey, seen: _Seen | None) -> Op[tuple[_Seen, Snapshot | None]]:
    while snapshot := (yield from read_snapshot(handle)):
        version, count = (snapshot.state["epoch"], snapshot.state.get("undo")), snapshot.number("count")
        if seen is None or seen.version != version or seen.count > count:
            seen = _Seen(version)
        if (yield from seen.read_up_to(handle, key, count)):
            return seen, snapshot
        seen = None
    return _Seen(), None


def _summarise(handle: Handle, key: SessionKey, seen: _Seen | None) -> Op[dict[str, Any]]:
    seen, snapshot = yield from _catch_up(handle, key, seen)
    data = dict(seen.summary["data"]) if seen.summary else {}
    if snapshot and "subpath" not in key:
        with contextlib.suppress(MemStoreError):  # The next listing can work it out again.
            yield from store_digest(handle, snapshot, data)
    handle.backend.cache.put(("mirror", handle.id), seen, _BYTES_A_UUID * len(seen.uuids))
    return data


def add(handle: Handle, key: SessionKey, entries: list[Translated]) -> Op[bool]:
    """Append those whose uuid is new, if the log is still as it was read. Says whether that created it."""
    seen: _Seen | None = handle.backend.cache.take(("mirror", handle.id))
    while True:
        seen, snapshot = yield from _catch_up(handle, key, seen)
        new: dict[object, Prepared] = {}
        for index, entry in enumerate(entries):
            if (uuid := uuid_in(entry.native)) is None or uuid not in seen.uuids:
                new.setdefault(uuid or index, entry)
        last = int(snapshot.state.get("last", -1)) if snapshot else -1
        with contextlib.suppress(Conflict):
            if new:
                yield from append_prepared(handle, list(new.values()), None, last, None, Receipts())
            break
    # The SDK would answer an error by sending the batch again, and lines with no uuid would be doubled.
    with contextlib.suppress(MemStoreError):
        yield from _summarise(handle, key, seen)
    return snapshot is None


def summary_data(handle: Handle, key: SessionKey, snapshot: Snapshot) -> Op[dict[str, Any]]:
    data: dict[str, Any] | None = stored_digest(snapshot)
    if data is None:
        return (yield from _summarise(handle, key, handle.backend.cache.take(("mirror", handle.id))))
    return data


def load(handle: Handle) -> Op[list[Line]]:
    scan = Scan(handle)
    lines: list[Line] = []
    while (rows := (yield from scan.live_rows())) is not None:
        lines += [line for line in map(to_line, rows) if line is not None]
    return lines
