"""Anthropic's messages as Pydantic AI's: those that memstore made or changed, or that others wrote."""

import base64
from contextlib import suppress
from datetime import datetime
from typing import Any

from pydantic_ai import messages as ai

from memstore.integrations._blocks import Block, Message, block_text, blocks_in


def from_message(
    message: Message, tool_names: dict[str, str], when: datetime, run_id: str | None = None
) -> ai.ModelMessage:
    """`tool_names` has the calls so far, by id. Thinking is left out, as it is bound to another request."""
    blocks = blocks_in(message)
    if message["role"] == "assistant":
        said = [part for block in blocks if (part := _reply_part(block))]
        return ai.ModelResponse(said, timestamp=when, run_id=run_id)
    parts: list[ai.ModelRequestPart] = [
        ai.ToolReturnPart(
            tool_names.get(result["tool_use_id"], "unknown"),
            _content(blocks_in(result)),
            result["tool_use_id"],
            outcome="failed" if result.get("is_error") else "success",
            timestamp=when,
        )
        for result in blocks_in(message, "tool_result")
    ]
    if message["role"] == "system":
        parts += [ai.SystemPromptPart(text, timestamp=when) for b in blocks if (text := block_text(b))]
    elif content := _content([block for block in blocks if block["type"] != "tool_result"]):
        parts.append(ai.UserPromptPart(content, timestamp=when))
    return ai.ModelRequest(parts, timestamp=when, run_id=run_id)


def tool_names_in(message: Message) -> dict[str, str]:
    return {call["id"]: call["name"] for call in blocks_in(message, "tool_use")}


def _reply_part(block: Block) -> ai.ModelResponsePart | None:
    if block["type"] == "tool_use":
        return ai.ToolCallPart(block["name"], block["input"], block["id"])
    return ai.TextPart(text) if (text := block_text(block)).strip() else None


def _content(blocks: list[Block]) -> Any:
    """A string, unless there are images or documents."""
    content = [each for block in blocks if (each := _file(block) or block_text(block))]
    texts = [each for each in content if isinstance(each, str)]
    return "\n".join(texts) if len(texts) == len(content) else content


def _file(block: Block) -> ai.UserContent | None:
    source = block["source"] if block["type"] in ("image", "document") else {}
    if source.get("type") == "url" and block["type"] == "image":
        return ai.ImageUrl(source["url"])
    if source.get("type") == "url":
        return ai.DocumentUrl(source["url"], media_type="application/pdf")
    if source.get("type") == "base64":
        with suppress(ValueError):
            return ai.BinaryContent(base64.b64decode(source["data"]), media_type=source["media_type"])
    return None
