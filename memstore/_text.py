"""A message as plain text, for summaries, search, and readers who cannot be sent its blocks."""

from collections.abc import Iterator, Mapping
from typing import Any

from memstore._blocks import SERVER_CALLS, THINKING, Block, blocks_of
from memstore._messages import encode

_OPAQUE = frozenset(
    {
        "type",
        "id",
        "tool_use_id",
        "cache_control",
        "caller",
        "citations",
        "media_type",
        "signature",
        "is_error",
    }
)


def json_text(value: Any) -> str:
    return value if isinstance(value, str) else encode(value).decode()


def text_of(message: Mapping[str, Any]) -> str:
    """Everything that a reader could see in the message. Thinking is private, so it is left out."""
    return "\n".join(text for block in blocks_of(message) if (text := block_text(block)))


def block_text(block: Block) -> str:
    kind = block.get("type")
    if kind == "text":
        return json_text(block.get("text") or "")
    if kind in THINKING:
        return ""
    if kind == "tool_use" or kind in SERVER_CALLS:
        return f"[call {json_text(block.get('name'))}] {json_text(block.get('input'))}"
    if kind == "tool_result":
        label = "error" if block.get("is_error") or block.get("status") == "failed" else "result"
        return f"[{label}] {_content_text(block.get('content'))}".rstrip()
    return " ".join([f"[{kind}]", *_readable(block)])


def _content_text(content: Any) -> str:
    if not isinstance(content, list):
        return "" if content is None else json_text(content)
    parts = (
        block_text(part) if isinstance(part, dict) and "type" in part else json_text(part) for part in content
    )
    return "\n".join(filter(None, parts))


def _readable(value: Any) -> Iterator[str]:
    """The strings inside a block of any type, without its base64 and encrypted parts."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _readable(item)
    elif isinstance(value, dict) and value.get("type") != "base64":
        for key, item in value.items():
            if key not in _OPAQUE and not key.startswith("encrypted"):
                yield from _readable(item)
