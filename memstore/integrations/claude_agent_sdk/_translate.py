"""The lines of Claude Code's transcript as entries, and back."""

import contextlib
import json
from typing import Any, TypeAlias

from memstore._blocks import Message, blocks_of
from memstore._errors import InvalidMessage
from memstore._messages import MAX_MESSAGE_BYTES, Translated, prepare, to_json, translated
from memstore._rows import Row

Line: TypeAlias = dict[str, Any]

FORMAT = "claude-agent-sdk"

_SPOKEN = ("user", "assistant")
_LINKS = ("type", "uuid", "parentUuid", "sessionId", "timestamp", "isSidechain")
"""What a redacted line keeps, so that the chain of lines holds and a repeat is still known."""


def to_entry(line: Any, what: str) -> Translated:
    if not isinstance(line, dict):
        raise InvalidMessage(f"{what} is of type {type(line).__name__}; a transcript entry is a dict")
    links, _ = to_json({name: line[name] for name in _LINKS if name in line}, what)
    return translated(_message(line), {"format": FORMAT, "links": links, **_verbatim(line, what)}, what)


def _verbatim(line: Line, what: str) -> dict[str, Any]:
    """As JSON text if it cannot be a stored value: JavaScript cuts strings in the middle of an emoji."""
    with contextlib.suppress(InvalidMessage):
        if (item := to_json(line, what)[0]) == line:
            return {"item": item}
    try:
        text = json.dumps(line, allow_nan=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidMessage(f"{what} is not JSON ({error}); give only JSON values") from None
    if len(text) > MAX_MESSAGE_BYTES:
        raise InvalidMessage(f"{what} is over the limit of 32 MiB; have tools return less")
    return {"json": text}


def _message(line: Line) -> Message:
    """Titles, tags and other bookkeeping are blank messages, which contexts and search pass over."""
    message = line.get("message")
    if line.get("type") in _SPOKEN and isinstance(message, dict):
        with contextlib.suppress(InvalidMessage):
            return prepare({"role": line["type"], "content": message.get("content")}, None, "").message
    return {"role": "system", "content": ""}


def uuid_in(native: dict[str, Any] | None) -> str | None:
    uuid = native.get("links", {}).get("uuid") if native else None
    return uuid if isinstance(uuid, str) and uuid else None


def to_line(row: Row) -> Line | None:
    """None for what the SDK did not write, and for redacted bookkeeping that no other line refers to."""
    native = row.native
    if not native or native["format"] != FORMAT:
        return None
    if "item" in native or "json" in native:
        return dict(native["item"] if "item" in native else json.loads(native["json"]))
    if not uuid_in(native):
        return None
    if native["links"].get("type") not in _SPOKEN:
        return {**native["links"], "type": "system", "subtype": "informational", "content": "[redacted]"}
    return {**native["links"], "message": {"role": row.message["role"], "content": blocks_of(row.message)}}
