"""Runs a turn to its end: ask the model, store its reply, run its tools, and again."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

from memstore._checks import check_count
from memstore._context.build import Wanted
from memstore._context.markers import marker_for
from memstore._context.recover import recover, set_aside_exchange
from memstore._context.repair.server_tools import has_unanswered_call
from memstore._errors import InvalidArgument, InvalidMessage
from memstore._mail.mailbox import MailboxState
from memstore._messages.blocks import Block, blocks_of, calling_code, calls_in
from memstore._redis.effects import Call, Op
from memstore._sessions.append import count_unstored
from memstore._turns.turn import TurnState, copied
from memstore._values import Answer, Context

_MOST_RECOVERIES = 8  # For one request.


class Steps(Protocol):
    """What blocks in one API, and gives an awaitable in the other."""

    def ask(self, request: dict[str, Any]) -> Any: ...
    def show(self, text: str) -> Any: ...
    def run_calls(self, calls: list[Block]) -> Any: ...


@dataclass
class ToolLoop:
    client: Any
    tools: Iterable[Any]
    system: Any
    recall: str | None
    max_rounds: int
    request: dict[str, Any]
    """The other arguments of `messages.create`."""
    cache: object = True

    def __post_init__(self) -> None:
        check_count("max_rounds", self.max_rounds, 1)
        marker_for(self.cache)
        if clash := self.request.keys() & {"messages", "stream"}:
            raise InvalidArgument(
                f"run() takes no `{clash.pop()}`: it builds the messages, and streams to `on_text`"
            )
        if missing := sorted({"model", "max_tokens"} - self.request.keys()):
            raise InvalidArgument(f"run() needs {' and '.join(missing)}, to pass to messages.create")
        if isinstance(self.tools, str | dict) or not isinstance(self.tools, Iterable):
            raise InvalidArgument(f"tools must be a list of tools, not a {type(self.tools).__name__}")
        self.tools = list(self.tools)
        if any(callable(tool) and not hasattr(tool, "to_dict") for tool in self.tools):
            raise InvalidArgument("a tool is a plain function; decorate it with anthropic.beta_tool")
        if any(hasattr(tool, "tool_result") for tool in self.tools):
            raise InvalidArgument(
                "run() does not take toolsets, whose calls must not run in parallel; "
                "in session.turn(), append what toolset.tool_result(call) gives"
            )
        self._runnable = {tool.name: tool for tool in self.tools if hasattr(tool, "call")}

    @property
    def messages(self) -> Any:
        return self.client.beta.messages if "betas" in self.request else self.client.messages

    def tool_for(self, call: Block) -> Any:
        if call["name"] not in self._runnable:
            raise LookupError(f"there is no tool named {call['name']!r} that can be run here")
        return self._runnable[call["name"]]

    def run(self, turn: TurnState, mailbox: MailboxState, steps: Steps) -> Op[Answer]:
        """Calls that were open when a turn was reopened are not run again: they may have taken effect."""
        if turn.reply is not None and (text := _answer(turn).text):
            yield Call(partial(steps.show, text), inline=True)
        for _ in range(self.max_rounds):
            if turn.reply is not None:
                break
            if turn.handle.agent and not _server_is_busy(turn):
                yield from mailbox.move_to_log()
            context, reply = yield from self._ask(turn, steps)
            if reply.stop_reason == "schema_enforcement_failed":  # The API says to discard it.
                yield from count_unstored(turn.handle, reply)
                if turn.last_reply is None:
                    yield from turn.rollback()
                return Answer(text="", message=None, stop_reason=reply.stop_reason)
            if reply.stop_reason == "refusal":  # Left in the history, what drew it would draw more.
                yield from set_aside_exchange(turn.handle, context)
            yield from turn.append([reply], None, {}, context=context)

            calls = [] if reply.stop_reason == "refusal" else copied(calls_in(turn.last_reply or {}))
            if turn.stop_reason == "tool_use":
                yield Call(partial(steps.run_calls, calls), inline=True)
                continue
            for call in calls:
                excuse = f"Not run: the reply ended with {reply.stop_reason}."
                yield from turn.add_result(call["id"], excuse, True)
        return _answer(turn)

    @property
    def wanted(self) -> Wanted:
        top_level = self.request.get("cache_control") or None  # The SDK's `omit` is false.
        return Wanted(
            self.system,
            self.tools,
            self.recall,
            cache=not top_level and self.cache,
            model=self.request["model"],
            top_level_marker=top_level,
            has_mcp_servers=bool(self.request.get("mcp_servers")),
        )

    def _ask(self, turn: TurnState, steps: Steps) -> Op[tuple[Context, Any]]:
        """If the API refuses a stored block, that is set aside and the request is made again."""
        recoveries = 0
        while True:
            context = yield from turn.context(self.wanted)
            try:
                return context, (
                    yield Call(partial(steps.ask, {**self._arguments(turn), **context}), inline=True)
                )
            except Exception as error:
                recoveries += 1
                if not (yield from recover(turn.handle, error, context)) or recoveries > _MOST_RECOVERIES:
                    raise

    def _arguments(self, turn: TurnState) -> dict[str, Any]:
        """Code that the server has started goes on in the same container."""
        if turn.container is None:
            return self.request
        given = self.request.get("container")
        container = given | {"id": turn.container} if isinstance(given, dict) else turn.container
        return self.request | {"container": container}


def _server_is_busy(turn: TurnState) -> bool:
    """Whether the last reply left the server's own tools at work, so that only results may follow it."""
    blocks = blocks_of(turn.last_reply or {})
    by_server_code = any(map(calling_code, blocks))
    return turn.stop_reason == "pause_turn" or by_server_code or has_unanswered_call(blocks)


def _answer(turn: TurnState) -> Answer:
    text = "".join(block["text"] for block in blocks_of(turn.last_reply or {}) if block["type"] == "text")
    stop_reason = (turn.reply and turn.stop_reason) or "max_rounds"
    return Answer(text=text, message=copied(turn.last_reply), stop_reason=stop_reason)


def store_outcome(turn: TurnState, call: Block, outcome: Any) -> Op[None]:
    """Store what a tool returned or raised. Either way the model hears of it, and the loop goes on."""
    from anthropic.lib.tools import ToolError

    if failed := isinstance(outcome, Exception):
        content = outcome.content if isinstance(outcome, ToolError) else None
        outcome = content or f"{type(outcome).__name__}: {outcome}"
    try:
        yield from turn.add_result(call["id"], outcome, failed)
    except InvalidMessage as error:
        yield from turn.add_result(call["id"], f"The tool ran, but {error}.", True)


def drained(outcome: Any) -> Any:
    """A tool may yield its blocks, and then does its work only while they are read."""
    return list(outcome) if isinstance(outcome, Iterator) else outcome
