"""Pydantic AI's messages as entries. Each is one entry, with an Anthropic message that stands for it."""

import base64
import json
from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import takewhile
from typing import Any

from pydantic import ValidationError
from pydantic_ai import messages as ai

from memstore import InvalidMessage
from memstore.adapters import Translated, as_json, call_input
from memstore.integrations._blocks import Block, Message, json_text, text_block

FORMAT = "pydantic-ai"

_MEDIA_TOKENS = 2_000  # For a file that the message can only name.
_IMAGES = ("image/jpeg", "image/png", "image/gif", "image/webp")


def from_file(item: dict[str, Any], where: str) -> list[Translated]:
    """The entries for one message as `all_messages_json()` writes it. Errors call it `where`."""
    try:
        message = from_item(as_json(item, where))
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"][1:])) or "its kind"
        raise InvalidMessage(
            f"{where} is not a Pydantic AI message ({place:.200}: {first['msg']:.200}); "
            "give one as all_messages_json() writes it"
        ) from None
    return [to_entry(message, where)]


def from_item(item: dict[str, Any]) -> ai.ModelMessage:
    return ai.ModelMessagesTypeAdapter.validate_json(json_text([item]))[0]


def to_entry(
    message: ai.ModelMessage,
    what: str,
    *,
    opens: bool = False,
    counted: bool = True,
    links: Mapping[str, Any] | None = None,
    note: str = "",
) -> Translated:
    """If it `opens` a conversation, its system prompt weighs nothing, since requests count that as `system`.

    A copy of a reply is not `counted` in the usage again. Redaction erases the `note`, but not the `links`.
    """
    try:
        (item,) = json.loads(ai.ModelMessagesTypeAdapter.dump_json([message]))
        as_read = from_item(item)  # This also refuses what no load could read, and renews deprecated parts.
    except ValueError as error:
        raise InvalidMessage(
            f"{what} cannot be stored as JSON ({error!s:.200}); convert that value"
        ) from None
    reader = _Reader()
    standing_for = reader.message(as_read, item["parts"], opens)
    native = {
        "format": FORMAT,
        "item": item,
        "json": note,
        "links": {"mark": [item["timestamp"], item["run_id"]], **(links or {})},
        "hidden_tokens": reader.hidden_tokens,
    }
    is_counted = counted and isinstance(message, ai.ModelResponse)
    return Translated(standing_for, native, _reply(item) if is_counted else None)


def mark_of(message: ai.ModelMessage) -> Hashable:
    """What stands in for an id, which messages do not have."""
    return message.kind, message.timestamp, message.run_id


def system_prompt_of(message: ai.ModelMessage) -> list[Any]:
    """The system parts that it starts with."""
    parts: Sequence[object] = message.parts
    return list(takewhile(lambda part: isinstance(part, ai.SystemPromptPart), parts))


def _reply(item: dict[str, Any]) -> dict[str, Any]:
    """Pydantic AI counts the cache's tokens among the input, and Anthropic beside it."""
    usage = item["usage"]
    read, written = usage["cache_read_tokens"], usage["cache_write_tokens"]
    counts = {
        "input_tokens": max(0, usage["input_tokens"] - read - written),
        "output_tokens": usage["output_tokens"],
        "cache_read_input_tokens": read,
        "cache_creation_input_tokens": written,
    }
    return {"id": item["provider_response_id"], "model": item["model_name"], "usage": counts}


class _Reader:
    """A part that has no block, such as a kind that Pydantic AI adds later, still counts by its size."""

    def __init__(self) -> None:
        self.hidden_tokens = 0

    def message(self, message: ai.ModelMessage, dumps: list[dict[str, Any]], opens: bool) -> Message:
        prompt: list[ai.SystemPromptPart] = system_prompt_of(message)
        if prompt and len(prompt) == len(dumps):
            return {"role": "system", "content": [text_block(part.content) for part in prompt]}
        blocks: list[Block] = []
        for part, dump in list(zip(message.parts, dumps, strict=True))[len(prompt) if opens else 0 :]:
            if (found := self._blocks(part)) is None:
                self.hidden_tokens += len(json_text(dump.get("content") or dump)) // 3
            blocks += found or []
        blocks.sort(key=lambda block: block["type"] != "tool_result")
        return {"role": "user" if message.kind == "request" else "assistant", "content": blocks}

    def _blocks(self, part: object) -> list[Block] | None:
        match part:
            case ai.UserPromptPart(content=content):
                return self._content([content] if isinstance(content, str) else content)
            case ai.TextPart() | ai.FilePart():
                return self._content([part.content])
            case ai.ThinkingPart():
                # With no signature, Claude is never sent it, and like all thinking it is not searched.
                self.hidden_tokens += len(part.signature or "") * 3 // 10
                return [{"type": "thinking", "thinking": part.content}]
            case ai.ToolCallPart():
                arguments = call_input(part.args or {})
                return [
                    {"type": "tool_use", "id": part.tool_call_id, "name": part.tool_name, "input": arguments}
                ]
            case ai.ToolReturnPart():
                said = self._content([part.model_response_str(), *part.files])
                return [_result(part.tool_call_id, said, is_error=part.outcome in ("failed", "retried"))]
            case ai.RetryFeedbackPart():
                return [text_block(str(part.content))]
            case ai.NativeToolCallPart():
                return [text_block(f"[{part.tool_name}] {part.args_as_json_str()}")]
            case ai.NativeToolReturnPart():
                return self._content([f"[{part.tool_name}] {part.model_response_str()}", *part.files])
            case ai.SpeechPart():
                return self._content([part.transcript or "", *filter(None, [part.audio])])
            case ai.InstructionBaselinePart():
                return []  # A request's instructions are counted as its `system`.
        return None

    def _content(self, content: Iterable[object]) -> list[Block]:
        return [self._block(each) for each in content if each != "" and not isinstance(each, ai.CachePoint)]

    def _block(self, content: object) -> Block:
        match content:
            case str(text) | ai.TextContent(content=text):
                return text_block(text)
            case ai.ImageUrl(url=url):
                return {"type": "image", "source": {"type": "url", "url": url}}
            case ai.BinaryContent(media_type=kind) if kind in (*_IMAGES, "application/pdf"):
                source = {
                    "type": "base64",
                    "media_type": kind,
                    "data": base64.b64encode(content.data).decode(),
                }
                return {"type": "image" if kind in _IMAGES else "document", "source": source}
            case ai.BinaryContent(media_type=kind) if kind.startswith("text/"):
                return text_block(content.data.decode(errors="replace"))
        self.hidden_tokens += _MEDIA_TOKENS
        names = (getattr(content, field, None) for field in ("url", "file_id", "media_type"))
        return text_block(f"[file] {next(filter(None, names), '')}")


def _result(call_id: str, content: list[Block], *, is_error: bool) -> Block:
    result: Block = {"type": "tool_result", "tool_use_id": call_id, "content": content}
    return result | {"is_error": True} if is_error else result
