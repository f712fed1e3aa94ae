"""Recording an agent's state in a session, and asking the session what the model should be sent."""

import contextlib
import secrets
from collections.abc import Sequence
from typing import Any, NamedTuple

from langchain_core.messages import AIMessage, AnyMessage, BaseMessage, SystemMessage

from memstore._blocks import blocks_of_type
from memstore._context.result import Receipt
from memstore._errors import Conflict
from memstore._messages import to_json
from memstore._ops.append import append_prepared, content_digest
from memstore._ops.backward import Backward, Changed, read_head
from memstore._ops.context import build_context
from memstore._ops.handle import Handle
from memstore._ops.receipts import Receipts
from memstore._ops.search import read_rows
from memstore._store.effects import Op
from memstore.integrations.langchain._translate import (
    FORMAT,
    NOTE,
    content_of,
    from_item,
    from_message,
    to_entry,
    tool_definition,
)


def _note(handle: Handle, message: BaseMessage) -> dict[str, Any] | None:
    note = message.response_metadata.get(NOTE)
    return note if isinstance(note, dict) and note["receipt"]["session"] == handle.id else None


def _name(message: BaseMessage) -> str:
    """An id alone would not do: callers reuse them, and so does a cache of replies."""
    if isinstance(message, AIMessage):
        return str(message.response_metadata.get(NOTE, {}).get("name") or message.id)
    return content_digest(to_json([message.id, content_of(message)], "the message")[0])


def record(handle: Handle, messages: Sequence[BaseMessage]) -> Op[None]:
    """Append what follows the newest reply that the session has. Each has a key, so a repeat is harmless."""
    for message in messages[(yield from _recorded(handle, messages)) :]:
        name, receipts = _name(message), Receipts()
        if note := _note(handle, message):
            with contextlib.suppress(TypeError):  # A checkpointer may have kept it from another version.
                receipts.add(Receipt(**note["receipt"]))
            handle.overhead = note["overhead"]
        with contextlib.suppress(Conflict):  # A reply that was edited after it was stored.
            key = f"{FORMAT}:{content_digest(name)}"
            yield from append_prepared(handle, [to_entry(message, name)], key, None, None, receipts)


def _recorded(handle: Handle, messages: Sequence[BaseMessage]) -> Op[int]:
    """How many of the messages come up to the newest reply in the log. One that was undone counts,
    or a checkpointer would bring back what was rewound."""
    replies = {_name(m): index for index, m in enumerate(messages) if isinstance(m, AIMessage)}
    if not replies:
        return 0
    oldest = _note(handle, messages[min(replies.values())])
    while head := (yield from read_head(handle)):
        backward = Backward(handle, head, oldest["after"] + 1 if oldest else 0, length=4)
        with contextlib.suppress(Changed):
            while not backward.done:
                for row in reversed((yield from backward.rows(retracted=True))):
                    if row.native and (name := row.native.get("links", {}).get("name")) in replies:
                        return replies[name] + 1
            break
    return 0


class Request(NamedTuple):
    system: SystemMessage | None
    messages: list[AnyMessage]
    note: dict[str, Any]
    """For the reply's metadata. It may be stored by another process, after an interrupt."""


def request(handle: Handle, system: SystemMessage | None, tools: Sequence[Any]) -> Op[Request]:
    given = system and content_of(system)
    seqs: list[int] = []
    context = yield from build_context(
        handle, given, [tool_definition(tool) for tool in tools], None, False, Receipts(), seqs
    )
    rows = {row.seq: row for row in (yield from read_rows(handle, {seq for seq in seqs if seq >= 0}))}
    messages: list[AnyMessage] = []
    tool_names: dict[str, str] = {}
    for seq, message in zip(seqs, context.messages, strict=True):
        row = rows.get(seq)
        native = row.native if row and row.message == message else None
        if native and native["format"] == FORMAT and "item" in native:
            messages += from_item(native["item"])
        else:
            messages += from_message(message, tool_names)
        tool_names |= {call["id"]: call["name"] for call in blocks_of_type(message, "tool_use")}
    if context.get("system") != given:  # The log starts with system messages.
        system = SystemMessage(context["system"]) if "system" in context else None
    note = {
        "name": secrets.token_urlsafe(9),
        "after": context.last_seq,
        "overhead": handle.overhead,
        "receipt": context._receipt._asdict(),
    }
    return Request(system, messages, note)
