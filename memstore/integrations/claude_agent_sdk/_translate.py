"""The lines of Claude Code's transcript as entries, and back."""

import contextlib
import json
from typing import Any, TypeAlias

from memstore import Entry, InvalidMessage
from memstore.adapters import Translated, as_json
from memstore.integrations._blocks import blocks_in

Line: TypeAlias = dict[str, Any]

FORMAT = "claude-agent-sdk"

_SPOKEN = ("user", "assistant")
_LINKS = ("type", "uuid", "parentUuid", "sessionId", "timestamp", "isSidechain")
"""What a redacted line keeps, so that the chain of lines holds and a repeat is still known."""


def to_entry(line: Any, what: str) -> tuple[str | None, Translated]:
    """With its uuid. Titles and other bookkeeping are blank messages, which contexts and search pass over."""
    if not isinstance(line, dict):
        raise InvalidMessage(f"{what} is of type {type(line).__name__}; a transcript entry is a dict")
    links = as_json({name: line[name] for name in _LINKS if name in line}, what)
    native = {"format": FORMAT, "links": links, **_verbatim(line, what)}
    if line.get("type") in _SPOKEN and isinstance(message := line.get("message"), dict):
        with contextlib.suppress(InvalidMessage):
            return uuid_in(native), Translated(
                {"role": line["type"], "content": message.get("content")}, native
            )
    return uuid_in(native), Translated({"role": "system", "content": ""}, native)


def _verbatim(line: Line, what: str) -> dict[str, Any]:
    """As JSON text if it cannot be a stored value: JavaScript cuts strings in the middle of an emoji."""
    with contextlib.suppress(InvalidMessage):
        if (item := as_json(line, what)) == line:
            return {"item": item}
    try:
        text = json.dumps(line, allow_nan=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidMessage(f"{what} is not JSON ({error}); give only JSON values") from None
    return {"json": as_json(text, what)}


def uuid_in(native: dict[str, Any] | None) -> str | None:
    uuid = native.get("links", {}).get("uuid") if native else None
    return uuid if isinstance(uuid, str) and uuid else None


def to_line(entry: Entry) -> Line | None:
    """None for what the SDK did not write, and for redacted bookkeeping that no other line refers to."""
    native = entry.native
    if not native or native["format"] != FORMAT:
        return None
    if "item" in native or "json" in native:
        return dict(native["item"] if "item" in native else json.loads(native["json"]))
    if not uuid_in(native):
        return None
    if native["links"].get("type") not in _SPOKEN:
        return {**native["links"], "type": "system", "subtype": "informational", "content": "[redacted]"}
    return {
        **native["links"],
        "message": {"role": entry.message["role"], "content": blocks_in(entry.message)},
    }
