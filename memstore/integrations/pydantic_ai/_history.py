"""A session's entries as a conversation's. Its history is what is not retracted."""

from collections.abc import AsyncIterator, Iterable
from datetime import datetime
from typing import Any, NamedTuple, Self, TypeAlias

from pydantic_ai.conversation_store import ConversationEntry
from pydantic_ai.messages import ModelMessage

from memstore import AsyncSession, Entry
from memstore.adapters import seen_by
from memstore.integrations._blocks import Message
from memstore.integrations.pydantic_ai._rebuild import from_message, tool_names_in
from memstore.integrations.pydantic_ai._translate import FORMAT, from_item

Runs: TypeAlias = list[list[int]]
"""The seqs of a branch that was left, as pairs of start and stop."""

_FIRST_PAGE = 4


class EntryId(str):
    """An id that knows where its entry is, since the framework asks for a history by an id alone."""

    session: str
    seq: int
    branch: Runs | None

    def at(self, session: str, seq: int, branch: Runs | None = None) -> Self:
        self.session, self.seq, self.branch = session, seq, branch
        return self


class Seen(NamedTuple):
    """An entry that is a message for this agent."""

    id: EntryId
    entry: Entry
    standing_for: Message
    item: dict[str, Any] | None

    def message(self, tool_names: dict[str, str]) -> ModelMessage:
        """A redacted one keeps its time and run, by which a copy in a run's history is recognised."""
        if self.item is not None:
            return from_item(self.item)
        time, run_id = links_of(self.entry).get("mark", (None, None))
        when = datetime.fromisoformat(time) if time else self.entry.when
        return from_message(self.standing_for, tool_names, when, run_id)


def links_of(entry: Entry) -> dict[str, Any]:
    """Empty if neither the adapter nor an import of Pydantic AI's messages wrote it."""
    return entry.native.get("links", {}) if entry.native and entry.native["format"] == FORMAT else {}


def seen(session: AsyncSession, entry: Entry, branch: Runs | None = None) -> Seen | None:
    links = links_of(entry)
    if (links and "mark" not in links) or not (found := seen_by(entry, session.agent, FORMAT)):
        return None
    id = EntryId(links.get("id") or f"{session.id}#{entry.seq}")
    return Seen(id.at(session.id, entry.seq, branch), entry, *found)


async def newest_first(
    session: AsyncSession, before: int | None = None, *, retracted: bool = False
) -> AsyncIterator[Entry]:
    """For a reader that will most likely stop after one or two."""
    for limit in (_FIRST_PAGE, None):
        async for entry in session.history(before=before, reverse=True, retracted=retracted, limit=limit):
            before = entry.seq
            yield entry


async def line_to(session: AsyncSession, head: EntryId, limit: int | None = None) -> list[Seen]:
    """The history that ends on `head`, oldest first. It is empty if that is not where it was."""
    line: list[Seen] = []
    for start, stop in reversed(head.branch or [[0, head.seq + 1]]):
        before, retracted = min(stop, head.seq + 1), bool(head.branch)
        async for entry in session.history(start=start, before=before, reverse=True, retracted=retracted):
            line += filter(None, [seen(session, entry, head.branch)])
            if len(line) == limit:
                break
        if len(line) == limit:
            break
    if not line or line[0].id != head:
        return []
    was_left_meanwhile = not head.branch and (await session.entry(head.seq)).retracted
    return [] if was_left_meanwhile else line[::-1]


def entries_of(line: Iterable[Seen]) -> list[ConversationEntry]:
    entries: list[ConversationEntry] = []
    tool_names: dict[str, str] = {}
    for each in line:
        parent = entries[-1].id if entries else None
        entries.append(ConversationEntry(id=each.id, parent_id=parent, message=each.message(tool_names)))
        tool_names |= tool_names_in(each.standing_for)
    return entries


def runs_of(line: Iterable[Seen]) -> Runs:
    runs: Runs = []
    for seq in (each.entry.seq for each in line):
        if runs and runs[-1][1] == seq:
            runs[-1][1] += 1
        else:
            runs.append([seq, seq + 1])
    return runs
