"""Tells the usual message, which needs no repair of its own, so that readers need not look into it.

This is stricter than the repairs, and a test holds it so. A row records the outcome as its `plain`. If a new
rule of the API's makes some plain message invalid, give that field a new name, and old rows are judged anew.
"""

import re
from hashlib import blake2b
from typing import Any

from memstore._messages.blocks import Message
from memstore._messages.validate import encode

DIGEST_BYTES = 12
LONGEST_TOOL_NAME = 200
_SIZE_BYTES = 3
_WORTH_STORING = 256  # Bytes. Beside a shorter message, a seal would take too much of Redis's memory.
ILLEGAL_IN_ID = re.compile(r"[^a-zA-Z0-9_-]")
_DIRECT = {"type": "direct"}
_ENDS_ODDLY = ("refusal", "pause_turn", "compaction")
_CALL_FIELDS = {"type", "id", "name", "input", "caller", "toolset_name"}


def digest(data: bytes) -> bytes:
    return blake2b(data, digest_size=DIGEST_BYTES).digest()


def seal_of(message: Message, reply: dict[str, Any] | None, json: bytes | None = None) -> bytes | None:
    """If it is plain, the digest of its JSON and then that JSON's length."""
    if not _is_plain(message) or (reply and reply.get("stop_reason") in _ENDS_ODDLY):
        return None
    json = json or encode(message)
    return digest(json) + len(json).to_bytes(_SIZE_BYTES) if len(json) < 256**_SIZE_BYTES else None


def seal_to_store(message: Message, reply: dict[str, Any] | None, json: bytes) -> bytes | None:
    return seal_of(message, reply, json) if len(json) >= _WORTH_STORING else None


def _is_plain(message: Message) -> bool:
    role, content = message["role"], message.get("content")
    if len(message) != 2 or role == "system" or not content:
        return False
    if type(content) is str:
        return not content.isspace()
    if role == "user":
        return all(map(_is_result if content[0]["type"] == "tool_result" else _is_text, content))
    ids = [block["id"] for block in content if _is_call(block)]
    others = [block for block in content if block["type"] != "tool_use"]
    return (
        len(set(ids)) + len(others) == len(content)
        and all(_is_text(block) or _is_thinking(block) for block in others)
        and content[-1]["type"] != "thinking"
    )


def _says_something(value: Any) -> bool:
    return type(value) is str and value != "" and not value.isspace()


def _is_text(block: Any) -> bool:
    return (
        type(block) is dict
        and block.get("type") == "text"
        and _says_something(block.get("text"))
        and (len(block) == 2 or (len(block) == 3 and block.get("citations", ()) is None))
    )


def _is_thinking(block: dict[str, Any]) -> bool:
    is_whole = type(block.get("thinking")) is str and _says_something(block.get("signature"))
    return block["type"] == "thinking" and len(block) == 3 and is_whole


def _is_call(block: dict[str, Any]) -> bool:
    return (
        block["type"] == "tool_use"
        and block.keys() <= _CALL_FIELDS
        and _says_something(block.get("id"))
        and not ILLEGAL_IN_ID.search(block["id"])
        and _says_something(block.get("name"))
        and len(block["name"]) <= LONGEST_TOOL_NAME
        and type(block.get("input")) is dict
        and block.get("caller", _DIRECT) == _DIRECT
        and block.get("toolset_name") is None
    )


def _is_result(block: dict[str, Any]) -> bool:
    content = block.get("content")
    return (
        block["type"] == "tool_result"
        and type(block.get("tool_use_id")) is str
        and (len(block) == 3 or (len(block) == 4 and type(block.get("is_error")) is bool))
        and (
            bool(content) and all(map(_is_text, content))
            if type(content) is list
            else _says_something(content)
        )
    )
