"""The tools of one run: which need approval, and running one."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, Protocol

from memstore._errors import InvalidArgument, InvalidMessage
from memstore._messages.blocks import Block
from memstore._messages.validate import prepare
from memstore._redis.effects import Call, Op
from memstore._turns.asking import Incoming
from memstore._turns.turn import copied, result_block

MOST_THREADS = 16
"""Further calls may have to queue, so each looks for Stop before it starts."""


class Steps(Protocol):
    """What blocks in one API, and gives an awaitable in the other."""

    def ask(self, messages: Any, request: dict[str, Any], pieces: str | None, incoming: Incoming) -> Any: ...
    def use_tool(self, tool: Any, arguments: object) -> Any: ...
    def run_all(self, jobs: list[Op[Block]]) -> Any: ...
    def run_to_the_end(self, jobs: list[Op[Block]]) -> Any: ...
    def finish(self) -> Any: ...


class Toolkit:
    def __init__(self, tools: Any, needs_approval: Any = None) -> None:
        if isinstance(tools, str | dict) or not isinstance(tools, Iterable):
            raise InvalidArgument(f"tools must be a list of tools, not a {type(tools).__name__}")
        self.tools = list(tools)
        if any(callable(tool) and not hasattr(tool, "to_dict") for tool in self.tools):
            raise InvalidArgument("a tool is a plain function; decorate it with anthropic.beta_tool")
        if any(hasattr(tool, "tool_result") for tool in self.tools):
            raise InvalidArgument(
                "run() and stream() do not take toolsets, whose calls must not run in parallel; "
                "in session.turn(), append what toolset.tool_result(call) gives"
            )
        self._runnable = {tool.name: tool for tool in self.tools if hasattr(tool, "call")}
        self._gate = self._gate_for(needs_approval)

    def _gate_for(self, given: Any) -> Any:
        if isinstance(given, str) or self._names_of(given):
            given = [given]
        elif callable(given):
            return given
        elif not isinstance(given, Iterable | None):
            raise InvalidArgument(
                f"needs_approval must be tools, their names or a function, not a {type(given).__name__}"
            )
        names = [name for each in given or () for name in self._names_of(each) or [each]]
        if unknown := [name for name in names if not (isinstance(name, str) and name in self._runnable)]:
            raise InvalidArgument(  # A misspelt name would let the real tool run unasked.
                f"needs_approval names {unknown[0]!r:.80}, "
                f"but the tools that can be run are {sorted(self._runnable)}"
            )
        return (lambda call: call["name"] in names) if names else None

    def _names_of(self, given: Any) -> list[str]:
        """If it is a tool or a tool's function. Either can be called, and as a gate would run unasked."""
        if hasattr(given, "to_dict") and hasattr(given, "call"):
            return [given.name]
        return [
            name
            for name, tool in self._runnable.items()
            if callable(given) and given in (tool.call, getattr(tool, "func", None))
        ]

    def can_run(self, call: Block) -> bool:
        return call["name"] in self._runnable

    def to_hold(self, calls: list[Block]) -> Op[list[int]]:
        """The places of those that need approval. Calls that share an id cannot be answered apart."""
        ids = []
        for call in filter(self.can_run, calls) if self._gate else ():
            if (yield Call(partial(self._gate, copied(call)), inline=True)):
                ids.append(call["id"])
        return [place for place, call in enumerate(calls) if call["id"] in ids]

    def result_of(self, call: Block, steps: Steps) -> Op[Block]:
        """What the tool returned or raised. Either way the model hears of it, and the loop goes on."""
        from anthropic.lib.tools import ToolError

        try:
            if not self.can_run(call):
                raise LookupError(f"there is no tool named {call['name']!r} that can be run here")
            tool = self._runnable[call["name"]]
            outcome = yield Call(partial(steps.use_tool, tool, copied(call["input"])), inline=True)
        except Exception as error:
            outcome = error
        if failed := isinstance(outcome, Exception):
            content = outcome.content if isinstance(outcome, ToolError) else None
            outcome = content or f"{type(outcome).__name__}: {outcome}"
        try:
            prepare([result := result_block(call, outcome, failed)], "user", "the message")
        except InvalidMessage as error:
            return result_block(call, f"The tool ran, but {error}.", True)
        return result


def drained(outcome: Any) -> Any:
    """A tool may yield its blocks, and then does its work only while they are read."""
    return list(outcome) if isinstance(outcome, Iterator) else outcome
