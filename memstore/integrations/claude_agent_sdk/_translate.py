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
_COUNTED = "counted"
"""The link by which a line says that it brought the usage of the reply with this id."""


class NewLine:
    """A line that has been checked, and may be stored."""

    def __init__(self, line: Any, what: str) -> None:
        if not isinstance(line, dict):
            raise InvalidMessage(f"{what} is of type {type(line).__name__}; a transcript entry is a dict")
        links = as_json({name: line[name] for name in _LINKS if name in line}, what)
        self._line, self._native = line, {"format": FORMAT, "links": links, **_verbatim(line, what)}
        self.uuid, self.reply_id = uuid_in(self._native), _own_reply_id(line)

    def entry(self, *, is_counted: bool) -> Translated:
        """Titles and other bookkeeping are blank messages, which contexts and search pass over."""
        kind, message = self._line.get("type"), self._line.get("message")
        if kind in _SPOKEN and isinstance(message, dict):
            native, reply = self._native, None
            if is_counted:
                native = native | {"links": native["links"] | {_COUNTED: self.reply_id}}
                reply = {name: message.get(name) for name in ("id", "model", "usage")}
            with contextlib.suppress(InvalidMessage):
                return Translated({"role": kind, "content": message.get("content")}, native, reply)
        return Translated({"role": "system", "content": ""}, self._native)


def _own_reply_id(line: Line) -> str | None:
    """The API's id of the reply whose usage the line has, unless a fork copied it from another session.

    The SDK marks its copies with `forkedFrom`, and Claude Code its own with `requestSessionId`.
    """
    message, session = line.get("message"), line.get("sessionId")
    is_a_copy = "forkedFrom" in line or line.get("requestSessionId", session) != session
    if is_a_copy or line.get("type") != "assistant" or not isinstance(message, dict):
        return None
    return _id(message.get("id")) if isinstance(message.get("usage"), dict) else None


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


def _id(value: object) -> str | None:
    return value if isinstance(value, str) and value else None


def _link(native: dict[str, Any] | None, name: str) -> str | None:
    return _id(native.get("links", {}).get(name)) if native else None


def uuid_in(native: dict[str, Any] | None) -> str | None:
    return _link(native, "uuid")


def reply_counted_by(entry: Entry) -> str | None:
    return _link(entry.native, _COUNTED)


def to_line(entry: Entry) -> Line | None:
    """None for what the SDK did not write, and for redacted bookkeeping that no other line refers to."""
    native = entry.native
    if not native or native["format"] != FORMAT:
        return None
    if "item" in native or "json" in native:
        return dict(native["item"] if "item" in native else json.loads(native["json"]))
    if not uuid_in(native):
        return None
    links = {name: value for name, value in native["links"].items() if name != _COUNTED}
    if links.get("type") not in _SPOKEN:
        return {**links, "type": "system", "subtype": "informational", "content": "[redacted]"}
    return {**links, "message": {"role": entry.message["role"], "content": blocks_in(entry.message)}}
