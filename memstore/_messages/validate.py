"""Turns what callers give into plain JSON messages, or refuses it."""

import math
import reprlib
from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple

import msgspec

from memstore._checks import check_name
from memstore._errors import InvalidArgument, InvalidMessage
from memstore._messages.blocks import Message

MAX_MESSAGE_BYTES = 32 * 2**20
MAX_DEPTH = 100
ROLES = ("user", "assistant", "system")
_MAX_INTEGER = 10**4000  # Python refuses to write or read much longer ones.
_TOO_LARGE = "is over the limit of 32 MiB; store the data elsewhere and append a reference to it"

encode = msgspec.json.encode
decode = msgspec.json.decode


class Prepared(NamedTuple):
    message: Message
    json: bytes
    reply: dict[str, Any] | None
    """An SDK response's fields other than its role and content."""
    native: dict[str, Any] | None = None


class _Native(msgspec.Struct):
    format: str
    item: dict[str, Any] = {}
    json: str = ""
    links: dict[str, Any] = {}
    hidden_tokens: Annotated[int, msgspec.Meta(ge=0, le=2**28)] = 0


class Translated:
    """A framework's own item, with the message that stands for it. `append` stores the two as one entry.

    `native` becomes `Entry.native`. It has `format`, the framework's name, and `item`, a dict, or else
    `json`, the item as text. It may have `links`, ids that outlive redaction, and `hidden_tokens`, what the
    item weighs beyond the message. `reply` becomes `Entry.reply`. Anything else raises `InvalidMessage`.
    """

    def __init__(
        self, message: Mapping[str, Any], native: Mapping[str, Any], reply: Mapping[str, Any] | None = None
    ) -> None:
        what = "the translated item"
        if not isinstance(reply, Mapping | None):
            raise InvalidMessage(f"{what} has a reply of type {type(reply).__name__}; give a dict or None")
        self._prepared = prepare(message, None, what)._replace(
            reply=to_json(without_nulls(dict(reply)), what)[0] if reply else None,
            native=_new_native(native, what),
        )


def _new_native(given: Any, what: str) -> dict[str, Any]:
    """Stricter than `checked_native`, which must let through the fields of a later release's exports."""
    native = {name: value for name, value in checked_native(given, what).items() if value or name == "item"}
    fields = _Native.__struct_fields__
    try:
        check_name("its format", given["format"])
        if unknown := [name for name in given if name not in fields]:
            raise InvalidArgument(f"it has the key {unknown[0]!r:.80}; use only {', '.join(fields)}")
        if "item" not in native and "json" not in native:
            raise InvalidArgument("give the item itself, as item or as json")
    except InvalidArgument as error:
        raise _unusable(what, error) from None
    return native


def _unusable(what: str, error: Exception) -> InvalidMessage:
    return InvalidMessage(f"{what} has a native item that cannot be used: {error}")


def checked_native(given: Any, what: str) -> dict[str, Any]:
    try:
        msgspec.convert(given, _Native)
    except msgspec.ValidationError as error:
        raise _unusable(what, error) from None
    return {name: to_json(value, what)[0] for name, value in given.items()}


def hidden_tokens(native: dict[str, Any] | None) -> int:
    return int(native.get("hidden_tokens", 0)) if native else 0


class _Refused(Exception):
    def __init__(self, problem: str) -> None:
        self.problem = problem
        self.path: list[str] = []


class _Copier:
    """Copies a value as JSON types, and stops as soon as it must be too large."""

    __slots__ = ("room",)

    def __init__(self) -> None:
        self.room = MAX_MESSAGE_BYTES

    def copy(self, value: Any, depth: int) -> Any:
        if isinstance(value, (dict, list)):
            return self._copy_container(value, depth)
        if isinstance(value, str):
            self.room -= len(value)
            if self.room < 0:
                raise _Refused(_TOO_LARGE)
            return whole_characters(value)
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, int):
            if abs(value) > _MAX_INTEGER:
                raise _Refused("holds an integer of over 4,000 digits; give it as a string")
            return int(value)
        if isinstance(value, float):
            if not math.isfinite(value):
                raise _Refused(f"holds {value}, which JSON cannot express; use None or a string")
            return float(value)
        if isinstance(value, (tuple, Mapping)):
            return self._copy_container(value, depth)
        if hasattr(value, "model_dump"):
            return self.copy(_dump(value), depth)
        raise _Refused(f"holds a {type(value).__name__}, which JSON cannot express; convert it first")

    def _copy_container(self, value: Any, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise _Refused(f"is nested over {MAX_DEPTH} deep, or holds itself; flatten it")
        self.room -= 2 * len(value)
        if self.room < 0:
            raise _Refused(_TOO_LARGE)
        is_list = isinstance(value, (list, tuple))
        copied: Any = [None] * len(value) if is_list else {}
        for key, item in enumerate(value) if is_list else value.items():
            if type(key) is str and key.isascii():
                self.room -= len(key)
            elif isinstance(key, str):
                key = self.copy(key, depth)
            elif not is_list:
                raise _Refused(f"has the key {reprlib.repr(key)}; JSON keys must be strings")
            if type(item) is str and item.isascii() and len(item) <= self.room:
                self.room -= len(item)
                copied[key] = item
                continue
            try:
                copied[key] = self.copy(item, depth + 1)
            except _Refused as refusal:
                refusal.path.append(f"[{reprlib.repr(key)}]")
                raise
        return copied


def _dump(model: Any) -> Any:
    """A pydantic object as the SDK would send it, with no field invented."""
    exclude = getattr(model, "__api_exclude__", None)
    return model.model_dump(mode="json", by_alias=True, exclude_unset=True, exclude=exclude, warnings=False)


def whole_characters(text: str) -> str:
    """Replace lone surrogates, which would break every later request, with U+FFFD."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def to_json(value: Any, what: str) -> tuple[Any, bytes]:
    """A copy of `value` in JSON types, and its encoding. `what` names it in errors."""
    try:
        plain = _Copier().copy(value, 1)
    except _Refused as refusal:
        path = "".join(refusal.path[:-9:-1])
        raise InvalidMessage(f"{what} {refusal.problem}" + (f" (at {path})" if path else "")) from None
    encoded = encode(plain)
    if len(encoded) > MAX_MESSAGE_BYTES:
        raise InvalidMessage(f"{what} {_TOO_LARGE}")
    return plain, encoded


def prepare(given: Any, role: str | None, what: str) -> Prepared:
    """Check one message dict, SDK response, string, or (with a role) list of blocks."""
    if isinstance(given, Translated):
        return given._prepared
    reply = None
    if isinstance(given, str) or (role and isinstance(given, (list, tuple))):
        given = {"role": role or "user", "content": given}
    elif hasattr(given, "model_dump") and hasattr(given, "role") and hasattr(given, "content"):
        others = {k: v for k, v in _dump(given).items() if k not in ("type", "role", "content")}
        reply, _ = to_json(without_nulls(others), what)
        given = {"role": given.role, "content": given.content}
    elif not isinstance(given, (dict, Mapping)):
        fix = "unpack it: append(*messages)" if isinstance(given, list | tuple) else _SHAPES
        raise InvalidMessage(f"{what} is of type {type(given).__name__}, not a message; {fix}")
    message, encoded = to_json(given, what)
    if problem := _shape_problem(message):
        raise InvalidMessage(f"{what} {problem}")
    return Prepared(message, encoded, reply)


_SHAPES = 'give a string, an SDK response, or {"role": ..., "content": ...}'


def without_nulls(fields: dict[str, Any]) -> dict[str, Any]:
    return {k: without_nulls(v) if isinstance(v, dict) else v for k, v in fields.items() if v is not None}


def _shape_problem(message: Message) -> str | None:
    role, content = message.get("role"), message.get("content")
    if role == "tool" or message.get("tool_calls"):
        return "is in OpenAI's format; here, give calls as tool_use blocks and results as tool_result blocks"
    if "role" not in message:
        return f"has no role; {_SHAPES}"
    if role not in ROLES:
        return f"has the role {reprlib.repr(role)}; use 'user', 'assistant' or 'system'"
    if isinstance(content, str) or (role == "system" and "output_config" in message and content is None):
        return None
    if not isinstance(content, list):
        return f"has the content {reprlib.repr(content)}; give a string or a list of blocks"
    for index, block in enumerate(content):
        if not isinstance(block, dict) or not isinstance(block.get("type"), str):
            return f'has no block at content[{index}]; a block is like {{"type": "text", "text": ...}}'
    return None
