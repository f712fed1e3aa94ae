"""What the middleware before this one has done to a request's messages, so that the context keeps it."""

from collections.abc import Callable, Iterator, Sequence, Set
from difflib import SequenceMatcher
from typing import Any, NamedTuple, cast

from langchain.agents.middleware import ModelRequest
from langchain_core.messages import AIMessage, AnyMessage, BaseMessage, ToolMessage, convert_to_messages

# ToolSearchMiddleware stores a call of its one tool as a call of the tool that it stands for, and marks it.
_DISPATCHER, _DISPATCHED = "call_tool", "langchain_tool_search_dispatched"


class Edit(NamedTuple):
    old: AnyMessage
    new: AnyMessage | None
    """None if it was removed."""


class Others:
    """How a request's messages differ from the state's. `name_of` says what the session calls one."""

    def __init__(self, request: ModelRequest[Any], name_of: Callable[[BaseMessage], str]) -> None:
        state = request.state["messages"]
        self.edits: dict[str | None, Edit] = {}
        self.following: dict[str | None, list[AnyMessage]] = {}
        self.before: list[AnyMessage] = []
        added: list[AnyMessage] = []
        last, removed = None, {message.id: message for message in state}
        for old, new in _matched(state, cast(list[AnyMessage], convert_to_messages(request.messages))):
            if old is None:
                added.append(new)
                continue
            removed.pop(old.id, None)
            if new is not old and new != old:
                self.edits[name_of(old)] = Edit(old, new)
            if added and last:
                self.following[name_of(last)] = added
            elif added:
                self.before = added
            added, last = [], old
        self.edits |= {name_of(old): Edit(old, None) for old in removed.values()}
        is_paused = all(message.response_metadata.get("stop_reason") == "pause_turn" for message in added)
        self.paused, self.after = (added, []) if is_paused else ([], added)
        """Replies that the server paused are history already. Other additions are for this request alone."""
        self._dispatches = any(getattr(tool, "name", None) == _DISPATCHER for tool in request.tools)
        self._dispatched: set[str | None] = set()

    def as_called(self, message: AnyMessage, item: dict[str, Any] | None) -> AnyMessage:
        """The same for calls from earlier runs, which without a checkpointer only the session still has."""
        if isinstance(message, ToolMessage) and message.tool_call_id in self._dispatched:
            return message.model_copy(update={"name": _DISPATCHER})
        if not (self._dispatches and item and isinstance(message, AIMessage)):
            return message
        self._dispatched = set(item["data"].get("response_metadata", {}).get(_DISPATCHED, ()))
        calls = [
            {**call, "name": _DISPATCHER, "args": {"name": call["name"], "arguments": call["args"]}}
            if call["id"] in self._dispatched and call["name"] != _DISPATCHER
            else call
            for call in message.tool_calls
        ]
        return message.model_copy(update={"tool_calls": calls})


def _matched(
    state: Sequence[AnyMessage], given: Sequence[AnyMessage]
) -> Iterator[tuple[AnyMessage | None, AnyMessage]]:
    """Each given message, after the state's that it stands for, or None if it is an addition.

    That is the one with its id, or else a missing one of its kind in the same place, newest first.
    """
    by_id = {message.id: message for message in state}
    shared = by_id.keys() & {message.id for message in given}
    missing = _gaps(state, shared)
    replaced: dict[int, AnyMessage] = {}
    for place, new in _gaps(given, shared).items():
        old, new = missing.get(place, [])[::-1], new[::-1]
        matcher = SequenceMatcher(None, [*map(_kind, old)], [*map(_kind, new)], autojunk=False)
        for in_old, in_new, length in matcher.get_matching_blocks():
            replaced |= {id(new[in_new + n]): old[in_old + n] for n in range(length)}
    for message in given:
        yield by_id.get(message.id) or replaced.get(id(message)), message


def _gaps(messages: Sequence[AnyMessage], shared: Set[str | None]) -> dict[str | None, list[AnyMessage]]:
    """The messages whose ids are not shared, by the last shared id before them."""
    gaps: dict[str | None, list[AnyMessage]] = {}
    place = None
    for message in messages:
        if message.id in shared:
            place = message.id
        else:
            gaps.setdefault(place, []).append(message)
    return gaps


def _kind(message: AnyMessage) -> tuple[str | None, ...]:
    if isinstance(message, AIMessage):
        return "ai", *(call["id"] for call in message.tool_calls)
    return message.type, getattr(message, "tool_call_id", None)
