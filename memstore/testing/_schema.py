"""The shape of a request: which fields exist, their types, and where each block may stand."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

Json: TypeAlias = dict[str, Any]
Fields: TypeAlias = Mapping[str, tuple[type, ...]]

THINKING = ("thinking", "redacted_thinking")
SERVER_CALLS = ("server_tool_use", "mcp_tool_use")

_NULL = type(None)
_STR, _LIST, _DICT, _BOOL = (str,), (list,), (dict,), (bool,)
_CONTENT = (str, list)
_MARKER = {"cache_control": (dict, _NULL)}
_CALLER = {"caller": _DICT, **_MARKER}
_CALL = {"id": _STR, "name": _STR, "input": _DICT}
_SERVER_RESULT = {"tool_use_id": _STR, "content": _DICT}
_TOOLSET = {"toolset_name": (str, _NULL)}
_NOUNS = {str: "a valid string", list: "a valid list", dict: "a valid dictionary", bool: "a valid boolean"}


class Shape(NamedTuple):
    required: Fields
    optional: Fields
    # Roles, or the types of the blocks that may hold this one.
    places: tuple[str, ...] = ("assistant",)


# The union of the SDK's stable and beta parameter types, without the `type` field itself.
BLOCKS = {
    "text": Shape(
        {"text": _STR},
        {"citations": (list, _NULL), **_MARKER},
        ("user", "assistant", "system", "tool_result", "mcp_tool_result", "search_result", "document"),
    ),
    "image": Shape(
        {"source": _DICT},
        {"transformations": (dict, _NULL), **_MARKER},
        ("user", "tool_result", "mcp_tool_result", "document"),
    ),
    "document": Shape(
        {"source": _DICT},
        {"citations": (dict, _NULL), "context": (str, _NULL), "title": (str, _NULL), **_MARKER},
        ("user", "tool_result"),
    ),
    "search_result": Shape(
        {"content": _LIST, "source": _STR, "title": _STR},
        {"citations": _DICT, **_MARKER},
        ("user", "tool_result"),
    ),
    "thinking": Shape({"thinking": _STR, "signature": _STR}, {}),
    "redacted_thinking": Shape({"data": _STR}, {}),
    "tool_use": Shape(_CALL, {**_TOOLSET, **_CALLER}),
    "tool_result": Shape(
        {"tool_use_id": _STR},
        {"content": _CONTENT, "is_error": _BOOL, "status": _STR, **_TOOLSET, **_MARKER},
        ("user",),
    ),
    "server_tool_use": Shape(_CALL, _CALLER),
    "web_search_tool_result": Shape({"tool_use_id": _STR, "content": (list, dict)}, _CALLER),
    "web_fetch_tool_result": Shape(_SERVER_RESULT, _CALLER),
    "advisor_tool_result": Shape(_SERVER_RESULT, _MARKER),
    "code_execution_tool_result": Shape(_SERVER_RESULT, _MARKER),
    "bash_code_execution_tool_result": Shape(_SERVER_RESULT, _MARKER),
    "text_editor_code_execution_tool_result": Shape(_SERVER_RESULT, _MARKER),
    "tool_search_tool_result": Shape(_SERVER_RESULT, _MARKER),
    "mcp_tool_use": Shape({**_CALL, "server_name": _STR}, _MARKER),
    "mcp_tool_result": Shape({"tool_use_id": _STR}, {"content": _CONTENT, "is_error": _BOOL, **_MARKER}),
    "mcp_tool_listing": Shape({"mcp_server_name": _STR, "tools": _LIST}, {}),
    "container_upload": Shape({"file_id": _STR}, _MARKER, ("user", "assistant")),
    "compaction": Shape(
        {},
        {
            "content": (str, _NULL),
            "encrypted_content": (str, _NULL),
            "signature": (str, _NULL),
            "tool_changes": (list, _NULL),
            **_MARKER,
        },
    ),
    "tool_addition": Shape({"tool": _DICT}, _MARKER, ("system",)),
    "tool_removal": Shape({"tool": _DICT}, _MARKER, ("system",)),
    "fallback": Shape({"from": _DICT, "to": _DICT}, {"trigger": (object,)}),
}
MESSAGES = {
    "user": Shape({"content": _CONTENT}, {}),
    "assistant": Shape({"content": _CONTENT}, {}),
    "system": Shape({}, {"content": _CONTENT, "clear_at": (str, _NULL), "output_config": (dict, _NULL)}),
}
_SOURCES = {
    "base64": Shape({"media_type": _STR, "data": _STR}, {}, ("image", "document")),
    "url": Shape({"url": _STR}, {}, ("image", "document")),
    "file": Shape({"file_id": _STR}, {}, ("image", "document")),
    "text": Shape({"media_type": _STR, "data": _STR}, {}, ("document",)),
    "content": Shape({"content": _CONTENT}, {}, ("document",)),
}
_SETTINGS = {"system": _CONTENT, "tools": _LIST, "thinking": _DICT, "cache_control": _DICT}


def as_blocks(content: Any) -> list[Json]:
    """Content as a list of blocks: a string is shorthand for one text block."""
    if isinstance(content, str):
        return [{"type": "text", "text": content}] if content else []
    return content or []


def is_server_result(block: Json) -> bool:
    """Judged by name, so that the result of a server tool newer than this table still answers its call."""
    return bool(block["type"].endswith("_tool_result")) and isinstance(block.get("tool_use_id"), str)


def walk(request: Mapping[str, Any]) -> Iterator[tuple[str, Any, str]]:
    """Every block as (path, block, role or type of its holder), each before the blocks inside it."""
    yield from _walk("system", as_blocks(request.get("system")), "system")
    for n, message in enumerate(request["messages"]):
        yield from _walk(f"messages.{n}.content", as_blocks(message.get("content")), message["role"])


def _walk(path: str, blocks: list[Any], place: str) -> Iterator[tuple[str, Any, str]]:
    for m, block in enumerate(blocks):
        yield f"{path}.{m}", block, place
        kind = block.get("type") if isinstance(block, dict) else None
        if kind in ("tool_result", "mcp_tool_result", "search_result"):
            if isinstance(block.get("content"), list):
                yield from _walk(f"{path}.{m}.{kind}.content", block["content"], kind)
        elif kind == "document":
            source = block.get("source")
            if isinstance(source, dict) and isinstance(source.get("content"), list):
                yield from _walk(f"{path}.{m}.document.source.content", source["content"], kind)


def shape_errors(request: Mapping[str, Any]) -> list[str]:
    """What is malformed. The other rules may assume a request for which this is empty."""
    return list(_envelope_errors(request)) or [
        error for path, block, place in walk(request) for error in _block_errors(path, block, place)
    ]


def _envelope_errors(request: Mapping[str, Any]) -> Iterator[str]:
    for name, types in _SETTINGS.items():
        if request.get(name) is not None and not isinstance(request[name], types):
            yield f"{name}: Input should be {_NOUNS[types[0]]}"
    if isinstance(request.get("tools"), list):
        for n, tool in enumerate(request["tools"]):
            if not isinstance(tool, dict):
                yield f"tools.{n}: Input should be a valid dictionary"
    messages = request.get("messages")
    if not isinstance(messages, list):
        yield "messages: Field required" if messages is None else "messages: Input should be a valid list"
        return
    if not messages:
        yield "messages: at least one message is required"
    for n, message in enumerate(messages):
        if not isinstance(message, dict):
            yield f"messages.{n}: Input should be a valid dictionary"
        elif not isinstance(role := message.get("role"), str) or role not in MESSAGES:
            yield f"messages.{n}.role: Input should be 'user', 'assistant' or 'system'"
        else:
            yield from _field_errors(f"messages.{n}", message, MESSAGES[role], tag="role")


def _block_errors(path: str, block: Any, place: str) -> Iterator[str]:
    if not isinstance(block, dict):
        yield f"{path}: Input should be a valid dictionary"
    elif not isinstance(kind := block.get("type"), str):
        yield f"{path}.type: Field required"
    elif shape := BLOCKS.get(kind):
        if place not in shape.places:
            yield f"{path}: `{kind}` blocks are not permitted in `{place}` content"
        path = f"{path}.{kind}"
        yield from _field_errors(path, block, shape)
        if isinstance(marker := block.get("cache_control"), dict) and marker.get("type") != "ephemeral":
            yield f"{path}.cache_control.type: Input should be 'ephemeral'"
        if kind in ("image", "document") and isinstance(source := block.get("source"), dict):
            tag = str(source.get("type"))
            if tag in _SOURCES and kind in _SOURCES[tag].places:
                yield from _field_errors(f"{path}.source.{tag}", source, _SOURCES[tag])
            else:
                yield f"{path}.source: Input tag {tag!r} does not match any of the expected tags"


def _field_errors(path: str, value: Json, shape: Shape, tag: str = "type") -> Iterator[str]:
    for name in shape.required:
        if name not in value:
            yield f"{path}.{name}: Field required"
    for name, field in value.items():
        types = shape.required.get(name) or shape.optional.get(name)
        if types is None:
            if name != tag:
                yield f"{path}.{name}: Extra inputs are not permitted"
        elif not isinstance(field, types):
            yield f"{path}.{name}: Input should be {_NOUNS[types[0]]}"
