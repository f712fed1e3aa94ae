"""The stand-in's token count: simple and predictable, not a model of Claude's tokenizer."""

import json
from collections.abc import Iterator, Mapping
from math import ceil
from typing import Any, NamedTuple

from memstore.testing._images import read_header
from memstore.testing._schema import Json, as_blocks, inner_blocks, is_from_code, is_summary
from memstore.testing._tools import references, tool_changes

_CHARACTERS_PER_TOKEN = 4
_PATCH_PIXELS = 28
_MAX_IMAGE_TOKENS = 1568  # Also the price of a PDF, or of an image given by reference.
_TOOLSET_TOKENS = {"computer": 4500, "browser": 6600}
_UNREAD_FIELDS = ("type", "id", "tool_use_id", "signature", "cache_control", "citations")
INPUT_FIELDS = frozenset({"input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens"})


class Part(NamedTuple):
    """A tool or a block in the model's prompt. Its place is "tools", "instructions" or a message's role."""

    place: str
    block: Json
    tokens: int


def input_usage(total: int, *, read: int = 0, written_5m: int = 0, written_1h: int = 0) -> Json:
    return {
        "input_tokens": total - read - written_5m - written_1h,
        "cache_creation_input_tokens": written_5m + written_1h,
        "cache_read_input_tokens": read,
        "cache_creation": {"ephemeral_5m_input_tokens": written_5m, "ephemeral_1h_input_tokens": written_1h},
    }


def request_tokens(request: Mapping[str, Any]) -> int:
    return sum(part.tokens for part in prompt_parts(request))


def prompt_parts(request: Mapping[str, Any]) -> list[Part]:
    """What the model reads, in order. A deferred tool is charged to the first block that loads it."""
    tools = request.get("tools") or ()
    deferred = {str(tool.get("name")): _tool_tokens(tool) for tool in tools if tool.get("defer_loading")}
    parts = [Part("tools", tool, _tool_tokens(tool)) for tool in tools if not tool.get("defer_loading")]
    parts += [Part("instructions", block, _block_tokens(block)) for block in as_blocks(request.get("system"))]
    history = [
        (message["role"], block)
        for message in request["messages"]
        for block in as_blocks(message.get("content"))
    ]
    from_code = {block["id"] for _, block in history if block["type"] == "tool_use" and is_from_code(block)}
    start = max((n for n, (_, block) in enumerate(history) if is_summary(block)), default=0)
    for role, block in history[start:]:
        unread = block["type"] == "tool_result" and block["tool_use_id"] in from_code
        loaded = sum(deferred.pop(str(name), 0) for name in _loaded_by(block)) if deferred else 0
        parts.append(Part(role, block, 0 if unread else _block_tokens(block) + loaded))
    return parts


def _loaded_by(block: Json) -> Iterator[object]:
    yield from references(block)
    for _, inner, _ in inner_blocks("", block):
        yield from references(inner)
    for change in tool_changes(block):
        match change:
            case {"type": "tool_addition", "tool": {"name": name}}:
                yield name


def _tool_tokens(tool: Json) -> int:
    family = str(tool.get("type")).partition("_toolset_")[0]
    return _TOOLSET_TOKENS.get(family) or _tokens(
        {name: tool[name] for name in tool if name != "cache_control"}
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
        case {"type": "fallback"}:
            return 0
        case {"type": "tool_result" | "mcp_tool_result" | "search_result"}:
            return content_tokens(block.get("content"))
    return sum(_tokens(value) for name, value in block.items() if value and name not in _UNREAD_FIELDS)


def _tokens(value: object) -> int:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return ceil(len(text) / _CHARACTERS_PER_TOKEN)
