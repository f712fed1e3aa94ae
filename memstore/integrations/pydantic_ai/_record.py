"""A conversation's record, which is kept in its log so that one guarded append writes it with its messages.

The last entry of each write carries it: the figures in its links, and the calls that wait in its note, which
redaction erases. What seldom changes, the *details*, has an entry with no message, which later ones point to.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from pydantic import ConfigDict, TypeAdapter
from pydantic_ai.conversation_store import ConversationEntry, ConversationRecord

from memstore import AsyncSession, Entry, InvalidArgument, Status
from memstore.adapters import Translated
from memstore.integrations.pydantic_ai._history import EntryId, Runs, links_of, newest_first, seen
from memstore.integrations.pydantic_ai._translate import FORMAT, to_entry

_FIGURES = ("revision", "updated_at", "usage", "forked_from", "forked_at")
_DETAILS = ("title", "metadata", "branch_deferred_tool_requests")
_WAITING = "deferred_tool_requests"

_records = TypeAdapter(list[ConversationRecord], config=ConfigDict(ser_json_bytes="base64"))


@dataclass
class Stored:
    """A session, as read at one moment."""

    status: Status
    record: ConversationRecord | None = None
    written_at: int = -1
    """The seq of the entry that carries the record."""
    details: dict[str, Any] = field(default_factory=dict)
    details_at: int | None = None

    @property
    def revision(self) -> str | None:
        return self.record.revision if self.record else None

    @property
    def branches(self) -> dict[str, Runs]:
        return dict(self.details.get("branches", ()))


async def read(session: AsyncSession) -> Stored:
    """Any session with an entry is a conversation, whoever wrote it."""
    status = await session.status()
    head, carrier = None, None
    async for entry in newest_first(session, status.messages, retracted=True):
        if carrier is None and "record" in links_of(entry):
            carrier = entry
            if await leave(session, links_of(entry).get("leaves")):  # Its writer has not got that far.
                return await read(session)
        head = head or (None if entry.retracted else seen(session, entry))
        if head and carrier:
            break
    stored = Stored(status)
    if not status.messages:
        return stored
    fields: dict[str, Any] = {
        "revision": f"{status.created_at} {status.stamp}",
        "updated_at": datetime.fromtimestamp(status.updated_at or 0, UTC).isoformat(),
    }
    if carrier:
        stored.written_at, fields = carrier.seq, dict(links_of(carrier)["record"])
        stored.details_at = links_of(carrier).get("details", carrier.seq)
        if stored.details_at is not None:
            holder = carrier if stored.details_at == carrier.seq else await session.entry(stored.details_at)
            stored.details = _note(holder).get("details", {})
        if carrier.retracted:  # The save was undone, so copies that have it are out of date.
            fields["revision"] += f" {status.stamp}"
        else:
            fields[_WAITING] = _note(carrier).get(_WAITING)
    fields |= {name: stored.details[name] for name in _DETAILS if name in stored.details}
    fields |= {"conversation_id": session.id, "head_id": None, "scope": status.owner}
    (record,) = _records.validate_json(json.dumps([fields]))
    record.head_id = head.id if head else None
    record.branches = [
        EntryId(tip).at(session.id, runs[-1][1] - 1, runs) for tip, runs in stored.branches.items()
    ]
    stored.record = record
    return stored


def _note(entry: Entry) -> dict[str, Any]:
    note: dict[str, Any] = json.loads((entry.native or {}).get("json", "{}"))
    return note


async def leave(session: AsyncSession, span: list[int] | None) -> bool:
    """Retract what a write has left for another branch, and say whether that was still to do."""
    return bool(span and await session.rewind(span[0], before=span[1]))


def to_entries(
    stored: Stored,
    record: ConversationRecord,
    entries: Sequence[tuple[ConversationEntry, bool]],
    branches: dict[str, Runs],
    leaves: list[int] | None = None,
) -> list[Translated]:
    """What to append. Each of `entries` comes with whether its usage is yet to be counted."""
    try:
        (fields,) = json.loads(_records.dump_json([record]))
    except ValueError as error:
        raise InvalidArgument(
            f"conversation {record.conversation_id!r} has a title, metadata or deferred call that cannot be "
            f"written as JSON ({error!s:.200}); convert that value"
        ) from None
    details = {name: fields[name] for name in _DETAILS if fields[name] is not None}
    details["branches"] = [[str(tip), runs] for tip, runs in branches.items()]
    details = {name: value for name, value in details.items() if value or name in ("title", "metadata")}
    links: dict[str, Any] = {"record": {name: fields[name] for name in _FIGURES}}
    links |= {"leaves": leaves} if leaves else {}
    note = {_WAITING: fields[_WAITING]} if fields[_WAITING] else {}
    if details == stored.details:
        links["details"] = stored.details_at
    else:
        note["details"] = details
    carrier = len(entries) if "details" in links else 0
    written = [
        to_entry(
            entry.message,
            f"message {number} of {len(entries)}",
            opens=entry.parent_id is None,
            counted=counted,
            links={"id": str(entry.id), **(links if number == carrier else {})},
            note=json.dumps(note) if note and number == carrier else "",
        )
        for number, (entry, counted) in enumerate(entries, 1)
    ]
    if not carrier:
        native = {"format": FORMAT, "json": json.dumps(note), "links": links}
        written.append(Translated({"role": "system", "content": ""}, native))
    return written
