"""A message as plain text, and quoting someone's text in tags that it cannot open or close."""

import re
from collections.abc import Iterator, Mapping
from html import escape
from typing import Any

from memstore._messages.blocks import SERVER_CALLS, THINKING, Block, blocks_of
from memstore._messages.validate import encode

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


def reply_text(message: Mapping[str, Any]) -> str:
    """Its text blocks alone, joined as they are when it is streamed."""
    return "".join(
        json_text(block.get("text") or "") for block in blocks_of(message) if block["type"] == "text"
    )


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


REMINDER_TAG = "nag-reminder"


def escape_tag(tag: str, text: str) -> str:
    """Escape only the `<` of look-alikes of `tag`, so that code and markup stay word for word."""
    return re.sub(rf"<(?=[\s/]*+{re.escape(tag)}(?![\w-]))", "&lt;", text, flags=re.IGNORECASE)


def quoted(tag: str, text: str, /, **attributes: object) -> str:
    """`text` inside `<tag name="value">…</tag>`. The tag and the attribute names are trusted."""
    labels = "".join(f' {name}="{escape(str(value))}"' for name, value in attributes.items())
    return f"<{tag}{labels}>{escape_tag(tag, text)}</{tag}>"


def reminder_text(text: str) -> str:
    return quoted(REMINDER_TAG, text)
