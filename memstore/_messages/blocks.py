"""Questions about a message and its content blocks, which may be malformed."""

from collections.abc import Mapping
from typing import Any, TypeAlias

Message: TypeAlias = dict[str, Any]
Block: TypeAlias = dict[str, Any]

THINKING = ("thinking", "redacted_thinking")
SERVER_CALLS = ("server_tool_use", "mcp_tool_use")


def text_block(text: str) -> Block:
    return {"type": "text", "text": text}


def blocks_of(message: Mapping[str, Any]) -> list[Block]:
    """The message's content as blocks, a string being one text block."""
    content = message.get("content")
    if isinstance(content, str):
        return [text_block(content)]
    return [block for block in content if isinstance(block, dict)] if isinstance(content, list) else []


def blocks_of_type(message: Mapping[str, Any], *types: str) -> list[Block]:
    content = message.get("content")
    if not isinstance(content, list):
        return []
    return [block for block in content if isinstance(block, dict) and block.get("type") in types]


def is_blank(text: object) -> bool:
    return not isinstance(text, str) or not text or text.isspace()


def ends_in_thinking(message: Mapping[str, Any]) -> bool:
    return any(block.get("type") in THINKING for block in blocks_of(message)[-1:])


def is_server_result(block: Block) -> bool:
    return str(block.get("type")).endswith("_tool_result")


def is_prompt(message: Mapping[str, Any]) -> bool:
    """Whether this is a user message that says something and is not a tool result."""
    if isinstance(content := message.get("content"), str):
        return message.get("role") == "user" and not is_blank(content)
    return (
        message.get("role") == "user"
        and not blocks_of_type(message, "tool_result")
        and any(
            block.get("type") != "text" or not is_blank(block.get("text")) for block in blocks_of(message)
        )
    )
