"""What is kept beside a session's log: its pins and its owner's, its reminder, and an adapter's memo."""

import json
from typing import Any

from memstore._checks import check_name
from memstore._errors import InvalidArgument
from memstore._messages.validate import to_json
from memstore._redis import scripts
from memstore._redis.effects import Op
from memstore._redis.executor import BoundOwner
from memstore._redis.writers import has_seen_after
from memstore._sessions.handle import Backend, Handle
from memstore._values import Status

MAX_PINS = 256
_MAX_MEMO_BYTES, _MAX_OWNERS_PIN_BYTES = 2**20, 2**14
_NO_PINS: dict[str, str] = {}


def read_notes(handle: Handle) -> Op[scripts.Notes]:
    notes: dict[str, Any] = {}
    for name, field, text in (yield from scripts.read_notes(handle)):
        if field:
            notes.setdefault(name, {})[field] = text
        else:
            notes[name] = text
    return notes


def pins_in(notes: scripts.Notes) -> dict[str, str]:
    return dict(sorted(pins.items())) if isinstance(pins := notes.get("pins"), dict) else {}


def reminder_in(notes: scripts.Notes) -> str | None:
    return text if isinstance(text := notes.get("reminder"), str) else None


def _checked(name: str | None, text: str | None) -> list[bytes]:
    if text is not None and (not isinstance(text, str) or not text.strip()):
        fix = "remind(None) clears the reminder" if name is None else "unpin() removes a pin"
        raise InvalidArgument(f"the text must be a string that is not blank; {fix}")
    return [] if text is None else [to_json(text, "the text")[0].encode()]


def set_note(target: Handle | BoundOwner, name: str | None, text: str | None) -> Op[bool]:
    """Set or remove the pin `name`, or without a name the reminder. Says whether there was one."""
    given = _checked(name, text)
    if isinstance(target, Handle):
        return bool(
            (yield from scripts.set_note(target, *given, name=name, limit=MAX_PINS, creates=bool(given)))
        )
    if given and len(given[0]) > _MAX_OWNERS_PIN_BYTES:
        raise InvalidArgument("an owner's pin may have 16 KiB, since it is in every context; shorten it")
    if (had := (yield from scripts.owner_pin(target, *given, name=name or "", limit=MAX_PINS))) == "full":
        raise InvalidArgument(f"the owner already has {MAX_PINS} pins, which is the limit; unpin one first")
    return bool(had)


def pin(target: Handle | BoundOwner, name: str, text: str) -> Op[bool]:
    return set_note(target, check_name("the pin's name", name), "" if text is None else text)


def unpin(target: Handle | BoundOwner, name: str) -> Op[bool]:
    return set_note(target, check_name("the pin's name", name), None)


def owners_pins(backend: Backend, owned: scripts.Owned) -> Op[dict[str, str]]:
    """Shared with other contexts. They are read only if a script could not tell that the cached ones hold."""
    target, key = BoundOwner(backend.redis, owned.owner), ("pins", owned.owner)
    revision = "?" if has_seen_after(target.id, owned.version) else owned.pins_revision
    if not revision:
        return _NO_PINS
    known: scripts.OwnersHash = backend.cache.peek(key) or scripts.OwnersHash("", _NO_PINS)
    if revision != known.pins_revision:
        found = yield from scripts.owner_read(target, name="pins", unless=known.pins_revision)
        if found.pins_revision != known.pins_revision:
            backend.cache.take(key)
            backend.cache.put(key, known := found, 2 * sum(map(len, found.fields.values())))
    return known.fields


def _version(stamp: str, count: int) -> list[str | None]:
    epoch, _, undo = stamp.partition(" ")
    return [epoch, undo or None, str(count)]


def read_memo(handle: Handle) -> Op[Any]:
    snapshot = yield from scripts.status(handle)
    if snapshot is None or snapshot.state.memo is None:
        return None
    version, value = json.loads(snapshot.state.memo)
    return value if version == _version(snapshot.state.stamp, snapshot.state.count) else None


def set_memo(handle: Handle, value: Any, status: Status) -> Op[None]:
    if not isinstance(status, Status) or status.id != handle.id:
        raise InvalidArgument("status must be what status() returned for this session")
    try:  # Unlike a message, it keeps half of a surrogate pair.
        memo = json.dumps([_version(status.stamp, status.messages), value], allow_nan=False).encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidArgument(f"the memo is not JSON ({error}); give only JSON values") from None
    if len(memo) > _MAX_MEMO_BYTES:
        raise InvalidArgument("the memo is over the limit of 1 MiB; keep less in it")
    yield from scripts.set_memo(handle, memo, epoch=status.stamp.partition(" ")[0])
