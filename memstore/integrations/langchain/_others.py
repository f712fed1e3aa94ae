"""What the middleware before this one has done to a request's messages, so that the context keeps it."""

from collections.abc import Callable
from typing import Any

from langchain.agents.middleware import ModelRequest
from langchain_core.messages import AIMessage, AnyMessage, BaseMessage, ToolMessage

# ToolSearchMiddleware stores a call of its one tool as a call of the tool that it stands for, and marks it.
_DISPATCHER, _DISPATCHED = "call_tool", "langchain_tool_search_dispatched"


class Others:
    """How a request's messages differ from the state's. `name_of` says what the session calls one."""

    def __init__(self, request: ModelRequest[Any], name_of: Callable[[BaseMessage], str]) -> None:
        in_state = {message.id: message for message in request.state["messages"]}
        self.edited: dict[str | None, AnyMessage] = {}
        self.following: dict[str | None, list[AnyMessage]] = {}
        self.before: list[AnyMessage] = []
        added: list[AnyMessage] = []
        last = None
        # If some are missing, those that look new may only have taken their places.
        has_all = in_state.keys() <= {message.id for message in request.messages}
        for message in request.messages:
            if (stored := in_state.get(message.id)) is None:
                added += [message] * has_all
                continue
            if message is not stored and message != stored:
                self.edited[name_of(stored)] = message
            if added and last:
                self.following[name_of(last)] = added
            elif added:
                self.before = added
            added, last = [], stored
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
