"""The stand-in's token count: simple and predictable, not a model of Claude's tokenizer."""

import json
from collections.abc import Mapping
from math import ceil
from typing import Any

from memstore.testing._images import read_header
from memstore.testing._schema import Json, as_blocks

_CHARACTERS_PER_TOKEN = 4
_PATCH_PIXELS = 28
_MAX_IMAGE_TOKENS = 1568  # Also the price of a PDF, or of an image given by reference.
_UNREAD_FIELDS = ("type", "id", "tool_use_id", "signature", "cache_control")


def request_tokens(request: Mapping[str, Any]) -> int:
    return (
        content_tokens(request.get("system"))
        + sum(_tokens(tool) for tool in request.get("tools") or ())
        + sum(content_tokens(message.get("content")) for message in request["messages"])
    )


def content_tokens(content: Any) -> int:
    return sum(_block_tokens(block) for block in as_blocks(content))


def _block_tokens(block: Json) -> int:
    match block:
        case {"type": "image", "source": {"data": data}} if header := read_header(data):
            patches = ceil(header.width / _PATCH_PIXELS) * ceil(header.height / _PATCH_PIXELS)
            return min(patches, _MAX_IMAGE_TOKENS)
        case {"type": "document", "source": {"type": "text", "data": text}}:
            return _tokens(text)
        case {"type": "document", "source": {"type": "content", "content": content}}:
            return content_tokens(content)
        case {"type": "image" | "document"}:
            return _MAX_IMAGE_TOKENS
        case {"type": "tool_result" | "mcp_tool_result" | "search_result"}:
            return content_tokens(block.get("content"))
    return sum(_tokens(value) for name, value in block.items() if value and name not in _UNREAD_FIELDS)


def _tokens(value: object) -> int:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return ceil(len(text) / _CHARACTERS_PER_TOKEN)
