"""Runs a turn to its end: ask the model, store its reply, run its tools, and again."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

from memstore._blocks import Block, blocks_of
from memstore._checks import check_count
from memstore._context.server_tools import has_unanswered_call
from memstore._errors import InvalidArgument, InvalidMessage
from memstore._ops.context import build_context
from memstore._ops.mail import MailboxState
from memstore._ops.turns import TurnState
from memstore._store.effects import Call, Op
from memstore._values import Answer


@dataclass
class ToolLoop:
    client: Any
    tools: Iterable[Any]
    system: Any
    recall: str | None
    max_rounds: int
    request: dict[str, Any]
    """The other arguments of `messages.create`."""

    def __post_init__(self) -> None:
        check_count("max_rounds", self.max_rounds, 1)
        if clash := self.request.keys() & {"messages", "stream"}:
            raise InvalidArgument(
                f"run() takes no `{clash.pop()}`: it builds the messages, and streams to `on_text`"
            )
        self.tools = list(self.tools)
        self._runnable = {tool.name: tool for tool in self.tools if hasattr(tool, "call")}
        if any(callable(tool) and not hasattr(tool, "to_dict") for tool in self.tools):
            raise InvalidArgument("a tool is a plain function; decorate it with anthropic.beta_tool")

    @property
    def messages(self) -> Any:
        return self.client.beta.messages if "betas" in self.request else self.client.messages

    def tool_for(self, call: Block) -> Any:
        if call["name"] not in self._runnable:
            raise LookupError(f"there is no tool named {call['name']!r} that can be run here")
        return self._runnable[call["name"]]

    def run(
        self,
        turn: TurnState,
        mailbox: MailboxState,
        ask: Callable[[dict[str, Any]], Any],
        run_calls: Callable[[list[Block]], Any],
    ) -> Op[Answer]:
        """Calls that were open when a turn was reopened are not run again: they may have taken effect."""
        request, server_is_busy = dict(self.request), False
        for _ in range(self.max_rounds):
            if turn.reply is not None:
                break
            if turn.handle.agent and not server_is_busy:
                yield from mailbox.deliver(None, shutdowns=False)
            context = yield from build_context(
                turn.handle, self.system, self.tools, self.recall, False, turn.receipts
            )
            reply = yield Call(partial(ask, {**request, **context}), inline=True)
            if reply.stop_reason == "schema_enforcement_failed":
                continue
            yield from turn.append([reply], None, None, context)
            if container := getattr(reply, "container", None):
                request["container"] = container.id

            blocks = blocks_of(turn.last_reply or {})
            calls = [block for block in blocks if block["type"] == "tool_use"]
            by_server_code = any("tool_id" in (call.get("caller") or {}) for call in calls)
            server_is_busy = (
                reply.stop_reason == "pause_turn" or by_server_code or has_unanswered_call(blocks)
            )
            if reply.stop_reason == "tool_use":
                yield Call(partial(run_calls, calls), inline=True)
                continue
            for call in calls:
                yield from turn.add_result(
                    call["id"], f"Not run: the reply ended with {reply.stop_reason}.", True
                )

        text = "".join(block["text"] for block in blocks_of(turn.last_reply or {}) if block["type"] == "text")
        return Answer(
            text=text, message=turn.last_reply, stop_reason=(turn.reply and turn.stop_reason) or "max_rounds"
        )


def store_outcome(turn: TurnState, call: Block, outcome: Any) -> Op[None]:
    """Store what a tool returned or raised. Either way the model hears of it, and the loop goes on."""
    if isinstance(outcome, Exception):
        content = getattr(outcome, "content", None) if type(outcome).__name__ == "ToolError" else None
        yield from turn.add_result(call["id"], content or f"{type(outcome).__name__}: {outcome}", True)
        return
    try:
        yield from turn.add_result(call["id"], outcome, False)
    except InvalidMessage as error:
        yield from turn.add_result(call["id"], f"The tool ran, but {error}.", True)
