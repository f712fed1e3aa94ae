"""Sends the model a session's context in place of a run's history."""

from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any, cast

from pydantic_ai import RunContext
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.conversation_store import ConversationConflict
from pydantic_ai.messages import ModelMessage, ModelRequest, ModelResponse, SystemPromptPart, UserPromptPart
from pydantic_ai.models import ModelRequestContext

from memstore import AsyncSession, Context, InvalidArgument
from memstore.adapters import owner_of
from memstore.integrations._blocks import json_text, text_block
from memstore.integrations.pydantic_ai._history import links_of, newest_first, seen
from memstore.integrations.pydantic_ai._rebuild import from_message, tool_names_in
from memstore.integrations.pydantic_ai._translate import (
    FORMAT,
    from_item,
    mark_of,
    system_prompt_of,
    to_entry,
)

_MOST_RECEIPTS = 10_000


@dataclass
class SessionContext(AbstractCapability[Any]):
    """What `ConversationStore.context` returns."""

    session_for: Callable[[RunContext[Any]], AsyncSession]
    receipts: dict[str, dict[str, Any]]
    """Of each session's last context. A save takes it along, so that workers allow for the tools' size."""

    @classmethod
    def get_serialization_name(cls) -> None:
        """It holds a connection, so an agent's spec cannot describe it."""

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        """Changes this request alone, so the run's history stays as it is."""
        session, messages = self.session_for(ctx), list(request_context.messages)
        if not owner_of(session) and (await session.status()).owner:
            raise InvalidArgument(
                f"conversation {session.id!r} has a scope, and this run names none; use context(scope=...)"
            )
        unsaved, opening = await _unsaved(session, messages, ctx.run_id), await _opening(session)
        prompt = await _system_prompt(ctx, messages[0], opening)
        given = request_context.model_request_parameters
        system = [part.content for part in (*prompt, *(given.instruction_parts or ()))]
        if given.output_object and not given.output_tools:
            system.append(json_text(given.output_object.json_schema))
        context = await session.context(
            native=FORMAT,
            system=[text_block(text) for text in system],
            tools=[
                {"name": t.name, "description": t.description or "", "input_schema": t.parameters_json_schema}
                for t in (*given.function_tools, *given.output_tools)
                if not t.defer_loading or t.name in ctx.discovered_tool_names
            ],
            unsaved=[
                to_entry(message, "a message of this run", opens=not (opening or index))
                for index, message in enumerate(unsaved)
            ],
        )
        self.receipts[session.id] = context.receipt
        if len(self.receipts) > _MOST_RECEIPTS:
            self.receipts.pop(next(iter(self.receipts)), None)
        sent = _led_by(prompt, _to_send(context, messages))
        return replace(request_context, messages=_restated(sent, [ModelRequest(prompt), *messages]))


def _key(part: object) -> Hashable:
    """Tells a request's parts apart, even if their content has been through JSON or been masked."""
    if (time := getattr(part, "timestamp", None)) is None:
        return repr(part)
    return getattr(part, "part_kind", None), time, getattr(part, "tool_call_id", None)


async def _unsaved(
    session: AsyncSession, messages: list[ModelMessage], run_id: str | None
) -> list[ModelMessage]:
    """What follows the newest of the run's messages that is stored.

    A run joins neighbouring requests, so those are matched by their parts. It also joins neighbouring
    replies that no model made, so it may lack one of those.
    """
    places: dict[Hashable, int] = {}
    for index, message in enumerate(messages):
        if isinstance(message, ModelResponse):
            places[mark_of(message)] = index
        else:
            places |= {_key(part): index for part in message.parts if hasattr(part, "timestamp")}
    has_begun = any(isinstance(each, ModelResponse) and each.run_id == run_id for each in messages)
    found, is_empty = None, True
    stored_parts: set[Hashable] = set()
    redacted_at = None
    async for entry in newest_first(session):
        if not (each := seen(session, entry)):
            continue
        stored, is_empty = each.message({}), False
        if isinstance(stored, ModelRequest):
            stored_parts |= (keys := set(map(_key, stored.parts)))
            found = (
                max(map(places.__getitem__, keys & places.keys()), default=None) if found is None else found
            )
            if each.item is None and links_of(entry):
                redacted_at = redacted_at or stored.timestamp
        elif found is None and mark_of(stored) in places:
            after = messages[places[mark_of(stored)] + 1 :]
            return _made_since(redacted_at, after) if redacted_at else after
        elif found is not None or (links_of(entry) and stored.model_name and not has_begun):
            break
    if is_empty:
        return messages
    if found is None:
        raise ConversationConflict(
            session.id,
            message=f"this run's history lacks the newest messages of conversation {session.id!r}; load it "
            "again (with a larger limit, if it had one), go back only with branch(), "
            "and let no other capability trim it",
        )
    joined = cast(ModelRequest, messages[found])
    rest = replace(joined, parts=[part for part in joined.parts if _key(part) not in stored_parts])
    return [rest, *messages[found + 1 :]] if rest.parts else messages[found + 1 :]


def _made_since(time: datetime, messages: list[ModelMessage]) -> list[ModelMessage]:
    """Redaction erases the times of a request's parts, so a run's copies of them are known by their age."""
    newer: list[ModelMessage] = []
    for message in messages:
        if isinstance(message, ModelResponse):
            newer.append(message)
        elif parts := [p for p in message.parts if not hasattr(p, "timestamp") or p.timestamp > time]:
            newer.append(replace(message, parts=parts))
    return newer


async def _opening(session: AsyncSession) -> ModelMessage | None:
    start = 0
    while entry := await anext(session.history(start=start, limit=1), None):
        if each := seen(session, entry):
            return each.message({})
        start = entry.seq + 1
    return None


async def _system_prompt(
    ctx: RunContext[Any], first: ModelMessage, opening: ModelMessage | None
) -> list[SystemPromptPart]:
    """The conversation's, or else the agent's. A run renews a dynamic one only if it loaded the opening."""
    if opening is None:
        return system_prompt_of(first)
    stored = system_prompt_of(opening)
    if stored and mark_of(first) == mark_of(opening):
        return system_prompt_of(first)[: len(stored)]
    if ctx.agent is None or (stored and not any(part.dynamic_ref for part in stored)):
        return stored
    renewed = await ctx.agent.system_prompt_parts(
        deps=ctx.deps, message_history=ctx.messages, prompt=ctx.prompt, usage=ctx.usage
    )
    return renewed or stored


def _to_send(context: Context, messages: list[ModelMessage]) -> list[ModelMessage]:
    """Where the run has a message too, its own is sent, with what other capabilities have done to it."""

    def identity(message: ModelMessage) -> Hashable:
        return mark_of(message), len(message.parts)

    counts, now = Counter(map(identity, messages)), datetime.now(UTC)
    own = {key: each for each in messages if each.timestamp and counts[key := identity(each)] == 1}
    sent: list[ModelMessage] = []
    tool_names: dict[str, str] = {}
    for standing_for, item in zip(context.messages, context.natives, strict=True):
        if item is None:
            sent.append(from_message(standing_for, tool_names, now))
        else:
            sent.append(own.get(identity(stored := from_item(item)), stored))
        tool_names |= tool_names_in(standing_for)
    first = next((n for n, each in enumerate(context.messages) if each["role"] != "system"), 0)
    if isinstance(sent[first], ModelResponse):  # Claude refuses a conversation that opens on a greeting.
        sent.insert(first, ModelRequest([UserPromptPart("(The conversation begins.)")]))
    return sent


def _led_by(prompt: list[SystemPromptPart], sent: list[ModelMessage]) -> list[ModelMessage]:
    first, had = cast(ModelRequest, sent[0]), system_prompt_of(sent[0])
    if had == prompt:
        return sent
    return [replace(first, parts=[*prompt, *first.parts[len(had) :]]), *sent[1:]]


def _restated(sent: list[ModelMessage], said: list[ModelMessage]) -> list[ModelMessage]:
    """A prompt that appends its changes must end on its newest, though the context may have left that out."""
    parts = (part for message in said for part in message.parts)
    newest = {p.context_id: p for p in parts if isinstance(p, SystemPromptPart) and p.context_id}
    for index in reversed(range(len(sent))):
        if newest and isinstance(message := sent[index], ModelRequest):
            current = [
                newest.pop(p.context_id or "", p) if isinstance(p, SystemPromptPart) else p
                for p in reversed(message.parts)
            ][::-1]
            if current != list(message.parts):
                sent[index] = replace(message, parts=current)
    return sent
