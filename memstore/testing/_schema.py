"""The shape of a request: which fields exist, their types, and where each block may stand."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

Json: TypeAlias = dict[str, Any]
Fields: TypeAlias = Mapping[str, tuple[type, ...]]
Placed: TypeAlias = tuple[str, Any, str]  # A path, the block there, and the role or type of its holder.

THINKING = ("thinking", "redacted_thinking")
SERVER_CALLS = ("server_tool_use", "mcp_tool_use")

_NULL = type(None)
_STR, _LIST, _DICT, _BOOL, _INT = (str,), (list,), (dict,), (bool,), (int,)
_TITLE = (str, _NULL)
_CONTENT = (str, list)
_MARKER = {"cache_control": (object,)}  # Judged apart, since tools and unknown blocks have markers too.
_CALLER = {"caller": _DICT, **_MARKER}
_CALL = {"id": _STR, "name": _STR, "input": _DICT}
_SERVER_RESULT = {"tool_use_id": _STR, "content": _DICT}
_TOOLSET = {"toolset_name": (str, _NULL)}
_NOUNS = {
    str: "a valid string",
    list: "a valid list",
    dict: "a valid dictionary",
    bool: "a valid boolean",
    int: "a valid integer",
}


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
        ("assistant", "user"),
    ),
    "tool_addition": Shape({"tool": _DICT}, _MARKER, ("system",)),
    "tool_removal": Shape({"tool": _DICT}, _MARKER, ("system",)),
    "fallback": Shape({"from": _DICT, "to": _DICT}, {"trigger": (object,)}),
    "tool_reference": Shape({"tool_name": _STR}, _MARKER, ("tool_result",)),
    "browser_state": Shape({"tabs": _LIST}, {"state_changes": (list, _NULL), **_MARKER}, ("tool_result",)),
}
# Types that the API is known not to have. Any other unknown type passes: it may be newer than this table.
_FOREIGN = {
    "OpenAI": "image_url input_audio file refusal reasoning input_text output_text input_image input_file "
    "summary_text reasoning_text function_call function_call_output",
    "MCP": "resource resource_link audio",
    "LangChain": "tool_call invalid_tool_call server_tool_call server_tool_result non_standard text-plain "
    "video reasoning_content",
    "Vercel's AI SDK": "tool-call tool-result",
}
FOREIGN_BLOCKS = frozenset(kind for kinds in _FOREIGN.values() for kind in kinds.split())

_IN_DOCUMENT = {"cited_text": _STR, "document_index": _INT, "document_title": _TITLE}
_BLOCK_RANGE = {"start_block_index": _INT, "end_block_index": _INT}
CITATIONS = {
    "char_location": Shape({**_IN_DOCUMENT, "start_char_index": _INT, "end_char_index": _INT}, {}),
    "page_location": Shape({**_IN_DOCUMENT, "start_page_number": _INT, "end_page_number": _INT}, {}),
    "content_block_location": Shape({**_IN_DOCUMENT, **_BLOCK_RANGE}, {}),
    "search_result_location": Shape(
        {"cited_text": _STR, "search_result_index": _INT, "source": _STR, "title": _TITLE, **_BLOCK_RANGE}, {}
    ),
    "web_search_result_location": Shape(
        {"cited_text": _STR, "encrypted_index": _STR, "title": _TITLE, "url": _STR}, {}
    ),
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
_SETTINGS = {"system": _CONTENT, "tools": _LIST, "thinking": _DICT}


def as_blocks(content: Any) -> list[Json]:
    """Content as a list of blocks: a string is shorthand for one text block."""
    if isinstance(content, str):
        return [{"type": "text", "text": content}] if content else []
    return content or []


def is_server_result(block: Json) -> bool:
    """Judged by name, so that the result of a server tool newer than this table still answers its call."""
    return bool(block["type"].endswith("_tool_result")) and isinstance(block.get("tool_use_id"), str)


def is_from_code(call: Json) -> bool:
    """Whether code that runs on the server made the call. Its result goes to that code, not to the model."""
    return bool(call.get("caller", {}).get("type", "direct") != "direct")


def is_summary(block: Json) -> bool:
    """A compaction block without content records a failure, and changes nothing."""
    return block["type"] == "compaction" and bool(block.get("content"))


def abandoned(blocks: list[Json]) -> list[int]:
    """Which blocks of a reply may not be sent back, because another model took over after them."""
    last = max((m for m, block in enumerate(blocks) if block["type"] == "fallback"), default=0)
    answered = {block["tool_use_id"] for block in blocks if is_server_result(block)}
    return [
        m
        for m, block in enumerate(blocks[:last])
        if block["type"] in (*THINKING, "tool_use")
        or (block["type"] in SERVER_CALLS and block["id"] not in answered)
    ]


def outer_blocks(request: Mapping[str, Any]) -> Iterator[Placed]:
    """The blocks of the system prompt and of the messages, without the blocks inside them."""
    yield from _placed("system", as_blocks(request.get("system")), "system")
    for n, message in enumerate(request["messages"]):
        yield from _placed(f"messages.{n}.content", as_blocks(message.get("content")), message["role"])


def inner_blocks(path: str, block: Any) -> list[Placed]:
    kind = block.get("type") if isinstance(block, dict) else None
    if kind in ("tool_result", "mcp_tool_result", "search_result"):
        if isinstance(block.get("content"), list):
            return _placed(f"{path}.{kind}.content", block["content"], kind)
    elif kind == "document":
        source = block.get("source")
        if isinstance(source, dict) and isinstance(source.get("content"), list):
            return _placed(f"{path}.document.source.content", source["content"], kind)
    return []


def _placed(path: str, blocks: list[Any], place: str) -> list[Placed]:
    return [(f"{path}.{m}", block, place) for m, block in enumerate(blocks)]


def walk(request: Mapping[str, Any]) -> Iterator[Placed]:
    """Every block, each before the blocks inside it."""
    return _descend(outer_blocks(request))


def _descend(blocks: Iterable[Placed]) -> Iterator[Placed]:
    for path, block, place in blocks:
        yield path, block, place
        if inner := inner_blocks(path, block):
            yield from _descend(inner)


def shape_errors(request: Mapping[str, Any]) -> list[str]:
    """What is malformed. The other rules may assume a request for which this is empty."""
    return list(_envelope_errors(request)) or [
        error for path, block, place in walk(request) for error in _block_errors(path, block, place)
    ]


def _envelope_errors(request: Mapping[str, Any]) -> Iterator[str]:
    for name, types in _SETTINGS.items():
        if request.get(name) is not None and not isinstance(request[name], types):
            yield f"{name}: Input should be {_NOUNS[types[0]]}"
    yield from _marker_errors("cache_control", request)
    if isinstance(request.get("tools"), list):
        for n, tool in enumerate(request["tools"]):
            if not isinstance(tool, dict):
                yield f"tools.{n}: Input should be a valid dictionary"
            else:
                yield from _marker_errors(f"tools.{n}.cache_control", tool)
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
    elif kind in FOREIGN_BLOCKS:
        yield f"{path}: Input tag '{kind}' found using 'type' does not match any of the expected tags"
    else:
        if kind in BLOCKS:
            yield from _known_block_errors(path, block, place)
        yield from _marker_errors(f"{path}.{kind}.cache_control", block)


def _known_block_errors(path: str, block: Json, place: str) -> Iterator[str]:
    kind = block["type"]
    if place not in BLOCKS[kind].places:
        yield f"{path}: `{kind}` blocks are not permitted in `{place}` content"
    path = f"{path}.{kind}"
    yield from _field_errors(path, block, BLOCKS[kind])
    if kind in ("image", "document") and isinstance(source := block.get("source"), dict):
        tag = str(source.get("type"))
        if tag in _SOURCES and kind in _SOURCES[tag].places:
            yield from _field_errors(f"{path}.source.{tag}", source, _SOURCES[tag])
        else:
            yield f"{path}.source: Input tag {tag!r} does not match any of the expected tags"
    elif kind == "text" and isinstance(block.get("citations"), list):
        for n, citation in enumerate(block["citations"]):
            if not isinstance(citation, dict) or not isinstance(citation.get("type"), str):
                yield f"{path}.citations.{n}.type: Field required"
            elif shape := CITATIONS.get(citation["type"]):
                yield from _field_errors(f"{path}.citations.{n}.{citation['type']}", citation, shape)


def _marker_errors(path: str, holder: Mapping[str, Any]) -> Iterator[str]:
    marker = holder.get("cache_control")
    if isinstance(marker, dict):
        if marker.get("type") != "ephemeral":
            yield f"{path}.type: Input should be 'ephemeral'"
        if marker.get("ttl", "5m") not in ("5m", "1h"):
            yield f"{path}.ttl: Input should be '5m' or '1h'"
        yield from (
            f"{path}.{name}: Extra inputs are not permitted" for name in marker if name not in ("type", "ttl")
        )
    elif marker is not None:
        yield f"{path}: Input should be a valid dictionary"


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
