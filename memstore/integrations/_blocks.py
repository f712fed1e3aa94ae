"""Small helpers for the messages that adapters make and read."""

from typing import Any, TypeAlias

import msgspec

from memstore.adapters import text_of

Message: TypeAlias = dict[str, Any]
Block: TypeAlias = dict[str, Any]


def text_block(text: str) -> Block:
    return {"type": "text", "text": text}


def blocks_in(message: Message, *kinds: str) -> list[Block]:
    """Those of the given types, or all. A string is one text block."""
    content = message.get("content") or []
    blocks = [text_block(content)] if isinstance(content, str) else content
    return [block for block in blocks if not kinds or block["type"] in kinds]


def block_text(block: Block) -> str:
    return text_of({"content": [block]})


def json_text(value: Any) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()
