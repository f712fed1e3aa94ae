"""A Codex rollout: Responses items among Codex's own records.

A later line may roll turns back, so the items wait in a scratch file.
"""

import re
from array import array
from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import Any

from memstore._errors import InvalidMessage
from memstore._transcripts.entries import item_entry, time_in
from memstore._transcripts.lines import EntryLine
from memstore._transcripts.messages import may_be_an_item
from memstore._transcripts.omissions import (
    ABANDONED,
    ADDED,
    COMMANDS,
    EARLIER,
    EVENTS,
    JOINED,
    SUBAGENTS,
    SUMMARIES,
    Omissions,
)
from memstore._transcripts.records import Record, Waiting
from memstore._transcripts.shapes import is_old_codex_header, is_responses_item, out_of_place

_NOT_TYPED = {
    COMMANDS: re.compile(r"<user_shell_command>"),
    SUBAGENTS: re.compile(r"<subagent_notification>"),
    ADDED: re.compile(
        r"# AGENTS\.md instructions|<(environment_context|user_instructions|skill|turn_aborted"
        r"|hook_prompt|goal_context|recommended_plugins|codex_internal_context)[ >]"
    ),
}
"""How what Codex puts into the user's messages starts. It ends with a closing tag, unlike a user's text."""
_CLOSED = re.compile(r"</\w+>\Z")
_BOOKKEEPING = ("turn_context", "world_state", "inter_agent_communication_metadata", "ghost_snapshot")


def rollout(records: Iterable[Record], omissions: Omissions) -> Iterator[EntryLine]:
    with closing(Waiting()) as items:
        reader = _Rollout(items, omissions)
        for record in records:
            reader.read(record)
        omissions.add(EVENTS, reader.only_shown)
        yield from (item_entry(record, time_in(record.value)) for record in items)


class _Rollout:
    def __init__(self, items: Waiting, omissions: Omissions) -> None:
        self._items, self._omissions = items, omissions
        self._turns = array("q")
        """The mark before each prompt."""
        self._ids: list[Any] = []
        """Of the session, and of those that it was forked from."""
        self._said, self._shown = 0, {"older": 0, "newer": 0}
        """Messages as items, and as each of the two kinds of event that repeat them."""

    @property
    def only_shown(self) -> int:
        return max(self._shown.values()) - self._said

    def read(self, record: Record) -> None:
        where, line = record
        kind, payload = line.get("type"), line.get("payload")
        if isinstance(kind, str) and isinstance(payload, dict):
            self._wrapped(kind, Record(where, payload | {"timestamp": line.get("timestamp")}))
        elif is_old_codex_header(line):
            self._header(line)
        elif is_responses_item(line) or (kind == "message" and may_be_an_item(line)):
            self._item(record)
        elif line.get("record_type") != "state":
            raise out_of_place(record)

    def _wrapped(self, kind: str, record: Record) -> None:
        if kind == "response_item":
            self._item(record)
        elif kind == "session_meta":
            self._header(record.value)
        elif kind == "event_msg":
            self._event(record)
        elif kind == "compacted":
            self._compacted(record)
        else:
            self._skip(kind)

    def _skip(self, kind: Any) -> None:
        if kind in ("inter_agent_communication", "agent_message"):
            self._omissions.add(SUBAGENTS)
        elif kind not in _BOOKKEEPING:
            self._omissions.unknown_line(kind)

    def _header(self, header: dict[str, Any]) -> None:
        self._omissions.add(ADDED, bool(header.get("instructions") or header.get("base_instructions")))
        self._omissions.add(EARLIER, bool(header.get("history_base")) and not self._items.mark())
        if header.get("id") not in self._ids:
            self._omissions.add(JOINED, bool(self._items.mark()))
            self._ids = [*self._ids[-100:], header.get("id")]

    def _event(self, record: Record) -> None:
        where, event = record
        self._shown["older"] += event.get("type") in ("user_message", "agent_message")
        if event.get("type") == "item_completed" and isinstance(item := event.get("item"), dict):
            self._shown["newer"] += item.get("type") in ("UserMessage", "AgentMessage")
        if event.get("type") != "thread_rolled_back":
            return
        if not isinstance(turns := event.get("num_turns"), int) or turns < 0:
            raise InvalidMessage(f"{where} rolls turns back without saying how many; mend or remove it")
        if turns and (undone := self._turns[-turns:]):
            self._omissions.add(ABANDONED, self._items.drop_since(undone[0]))
            del self._turns[-turns:]

    def _compacted(self, record: Record) -> None:
        """It only repeats the history, if the file has that."""
        where, compacted = record
        history, summary = compacted.get("replacement_history"), compacted.get("message")
        if self._items.mark():
            self._omissions.add(SUMMARIES)
        elif isinstance(history, list) and history:
            for item in history:
                self._item(Record(where, item if isinstance(item, dict) else {}))
        elif summary:
            self._item(Record(where, {"type": "message", "role": "user", "content": summary}))

    def _item(self, record: Record) -> None:
        where, item = record.where, _for_the_api(record.value)
        if item.get("type", "message") == "message":
            self._message(Record(where, item))
        elif is_responses_item(item):
            self._items.add(Record(where, item))
        else:
            self._skip(item["type"])

    def _message(self, record: Record) -> None:
        where, item = record
        if not may_be_an_item(item):
            raise InvalidMessage(f"{where} has a message that is not a Responses item; mend or remove it")
        if item["role"] == "assistant":
            self._said += 1
            self._items.add(record)
        elif item["role"] != "user":
            self._omissions.add(ADDED)
        elif typed := self._typed(item["content"]):
            self._said += 1
            self._turns.append(self._items.mark())
            self._items.add(Record(where, item | {"content": typed}))

    def _typed(self, content: str | list[dict[str, Any]]) -> str | list[dict[str, Any]]:
        """What the user gave, of a user's message."""
        if isinstance(content, str):
            return content if self._typed([{"text": content}]) else ""
        kept, found = [], {}
        for part in content:
            text = str(part.get("text")).strip()
            omission = next((each for each, start in _NOT_TYPED.items() if start.match(text)), None)
            if omission and _CLOSED.search(text):
                found[omission] = True
            else:
                kept.append(part)
        for omission in found:
            self._omissions.add(omission)
        return kept


def _for_the_api(item: dict[str, Any]) -> dict[str, Any]:
    """Without what only Codex reads, which the API would refuse."""
    kept = {
        name: value
        for name, value in item.items()
        if value is not None and name != "end_turn" and not name.startswith("internal_")
    }
    if isinstance(output := kept.get("output"), dict) and output.keys() <= {"content", "success"}:
        kept["output"] = output.get("content") or ""
    return kept
