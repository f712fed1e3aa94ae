"""Many programs write a `role` and a `content`. This finds those whose messages would be half read."""

import re
import reprlib
from collections.abc import Set
from typing import Any

from memstore._context.repair.fields import BLOCK_FIELDS
from memstore._context.repair.foreign import FOREIGN_BLOCKS
from memstore._messages.blocks import blocks_of
from memstore._transcripts.omissions import Omissions
from memstore._transcripts.records import Record
from memstore._transcripts.shapes import unknown

_CARRIERS = re.compile(
    r"parts|blocks|segments|contents|content_?(blocks|parts|items)|images?|files|documents|media"
    r"|\w*attachments|(tool|function)_?(call|use|invocation|request|result|response|output)s?",
    re.IGNORECASE,
)
_TEXTS = ("text", "message", "value", "body")
_CHAT_PARTS = frozenset({"image_url", "file", "input_audio", "refusal", "input_text", "output_text"})
_NEEDS = {
    "text": "text",
    "thinking": "thinking",
    "image": "source",
    "document": "source",
    "file": "file",
    "tool_use": "input",
    "tool_result": "tool_use_id",
}
"""Others use these types too, with their content in another field."""
_BARE = frozenset({"type", "id", "name", "cache_control", "signature"})
_ANTHROPICS_STYLE = re.compile(r"[a-z0-9_]+")


def check_fields(record: Record, read: Set[str], omissions: Omissions) -> None:
    """Refuse calls, files and text outside the fields that are `read`. Report what else may be content."""
    where, message = record
    content = message.get("content")
    for name, value in message.items():
        if name in read or not value or value == content or (name == "parts" and _repeats(value, message)):
            continue
        is_carrier = isinstance(value, list | dict) and _CARRIERS.fullmatch(name)
        if is_carrier or (name in _TEXTS and not content):
            raise unknown(where, f"has content in the field {reprlib.repr(name)}")
        if name == "additional_kwargs" and isinstance(value, dict):  # LlamaIndex keeps its calls there.
            for inner in filter(_CARRIERS.fullmatch, value):
                if value[inner]:
                    raise unknown(where, f"has content in the field {reprlib.repr(inner)} of {name!r}")
        omissions.field(name, value)


def _repeats(parts: Any, message: dict[str, Any]) -> bool:
    """The AI SDK's version 4 writes a message's text twice."""
    blocks = [block for block in blocks_of({"content": parts}) if block.get("type") != "step-start"]
    return (
        isinstance(parts, list)
        and all(isinstance(part, dict) for part in parts)
        and all(block.get("type") == "text" for block in blocks)
        and "".join(str(block.get("text")) for block in blocks) == message.get("content")
    )


def check_blocks(where: str, message: dict[str, Any], omissions: Omissions) -> None:
    """Refuse blocks that are neither Anthropic's nor OpenAI's. One that Anthropic may have added passes."""
    if isinstance(content := message.get("content"), dict):
        raise unknown(where, f"has an object for its content, with the fields {reprlib.repr(list(content))}")
    for block in blocks_of(message) if isinstance(content, list) else ():
        kind = block.get("type")
        if not isinstance(kind, str) or _is_a_namesake(kind, block):
            raise unknown(where, f"has a part with the fields {reprlib.repr(list(block))}")
        if kind in BLOCK_FIELDS or kind in _CHAT_PARTS:
            continue
        if kind in FOREIGN_BLOCKS or not _ANTHROPICS_STYLE.fullmatch(kind):
            raise unknown(where, f"has a part of the type {reprlib.repr(kind)}")
        omissions.unknown_block(kind)


def _is_a_namesake(kind: str, block: dict[str, Any]) -> bool:
    if kind == "text" and isinstance(block.get("text"), dict):
        return True
    return kind in _NEEDS and _NEEDS[kind] not in block and not block.keys() <= _BARE
