"""Seals whatever is plain, and wraps every data key with the first key of the settings.

A session or an owner first gets its key, and from then on no process can write plain text to it. So what is
plain stays as it is until it is replaced here, a little at a time. Any step may be the last, and may be
repeated.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import msgspec

from memstore._errors import IncompatibleData, InvalidArgument
from memstore._mail.stored import START
from memstore._messages.text import json_text
from memstore._redis import scripts
from memstore._redis.commands import pairs_in
from memstore._redis.effects import Apart, Op, Pager
from memstore._redis.executor import Bound, BoundOwner
from memstore._redis.keys import owner_in, session_id_in, sweep_pattern
from memstore._redis.loader import STEP_BYTES
from memstore._redis.rows import split_row, split_summary
from memstore._redis.stubs import Split, headless
from memstore._sessions.archiving import own_objects, rewrite
from memstore._sessions.handle import Backend, Handle
from memstore._sessions.log import unchecked
from memstore._sessions.staging import StagedList, with_staging
from memstore._storage.archive import GAP
from memstore._storage.sealing import KEYED, DataKey, is_sealed

_FIELDS_AT_ONCE, _MAILS_AT_ONCE = 16, 16
_TEXTS_IN_STATE = (b"error", b"digest", b"opening")


class Rekeyed(NamedTuple):
    whose: str
    outcome: str
    """`sealed`, `wrapped`, `unchanged` or `failed`."""
    error: str | None = None


def rekey_all(backend: Backend) -> Pager[Rekeyed]:
    """It goes by the keys themselves, not by any list. One may come twice."""
    redis, prefix = backend.redis, backend.settings.prefix
    if not redis.keyring:
        raise InvalidArgument("there is no key; set MEMSTORE_ENCRYPTION_KEYS to one from `memstore keygen`")
    cursor: int | None = 0
    waiting: list[Bound] = []

    def page() -> Op[list[Rekeyed] | None]:
        nonlocal cursor
        while not waiting and cursor is not None:
            following, keys = yield from redis.scan(cursor, sweep_pattern(prefix), 1000)
            cursor = following or None
            owners = {owner_in(prefix, key, name) for key in keys for name in ("state", "search")}
            waiting.extend(BoundOwner(redis, name) for name in owners if name)
            waiting.extend(_handles(backend, keys))
        if not waiting:
            return None
        target = waiting.pop()
        try:
            return [Rekeyed(target.names[1], (yield from rekey(target)))]
        except IncompatibleData as error:
            return [Rekeyed(target.names[1], "failed", str(error))]

    return page


def _handles(backend: Backend, keys: list[bytes]) -> Iterator[Handle]:
    for key in keys:
        try:
            if (session_id := session_id_in(backend.settings.prefix, key)) is not None:
                yield Handle(backend, session_id)
        except InvalidArgument:  # It is no session of memstore's.
            continue


def rekey(target: Bound) -> Op[str]:
    keyring, outcome = target.redis.keyring, "unchanged"
    assert keyring
    if not (yield from target.data_key()):
        outcome = "sealed"
    while key := (yield from target.data_key(seal=True)):
        folder, unsealed, *gap = yield from target.redis.send(
            ("HMGET", target.keys["state"], "archive", "unsealed", "kept", "away")
        )
        wrapped = keyring.wrap(key.secret, target.names[0])
        if not unsealed and wrapped == key.wrapped:
            break
        outcome = "sealed" if unsealed else "wrapped"
        if unsealed and (yield from _seal(target, key)):
            continue  # Until nothing is found, since mail and rows may move meanwhile.
        if folder:
            yield Apart(partial(target.redis.archive.require_store, folder.decode()))
            yield Apart(partial(target.redis.archive.wrap_keys_anew, folder.decode(), target.id))
        sealed_at = (int(gap[0] or 0), int(gap[1] or 0)) if unsealed else None
        if (yield from scripts.set_wrapping(target, wrapped=wrapped, sealed_at=sealed_at)) == "ok":
            break
    return outcome


def _split_call(record: bytes) -> tuple[bytes, bytes]:
    reason = record.split(b" ", 3)[-1]
    return record[: len(record) - len(reason)], reason


def _seal(target: Bound, key: DataKey) -> Op[int]:
    """Says how much it found."""
    if not isinstance(target, Handle):
        return (yield from _seal_hash(target, "pins")) + (yield from _seal_hash(target, "files"))
    steps = [
        _seal_list(target, "messages", split_row),
        _seal_list(target, "summaries", split_summary),
        _seal_list(target, "objects", headless, most=1),
        _seal_hash(target, "patches", split_row),
        _seal_hash(target, "pins"),
        _seal_hash(target, "about"),
        _seal_hash(target, "calls", _split_call),
        _seal_hash(target, "state", is_text=_TEXTS_IN_STATE.__contains__),
        _seal_reminder(target),
        _key_digests(target, key),
        _seal_mail(target),
        _seal_objects(target),
    ]
    found = 0
    for step in steps:
        found += yield from step
    return found


def _replace(target: Bound, name: str, kind: str, values: dict[Any, bytes], split: Split) -> Op[int]:
    plain = [
        (str(at), v)
        for at, v in values.items()
        if v and not is_sealed(v) and GAP not in v and _rest_of(v, split, name)
    ]
    count = len(plain)
    while plain:
        some, size = [], 0
        while plain and size < STEP_BYTES:
            some.append(plain.pop())
            size += len(some[-1][1])
        places, payloads = zip(*some, strict=True)
        yield from scripts.seal_values(
            target, *payloads, name=name, type=kind, places=places, records=[], split=split
        )
    return count


def _rest_of(value: bytes, split: Split, name: str) -> bytes:
    try:
        return split(value)[1]
    except ValueError:
        said = f"its {name} key holds a value that memstore did not write; `memstore doctor` says what to do"
        raise IncompatibleData(said) from None


def _seal_list(handle: Handle, name: str, split: Split, most: int = 2**40) -> Op[int]:
    length = yield from handle.redis.send(("LLEN", handle.keys[name]))
    pages, start, found = unchecked(handle, name, min(length, most)), 0, 0
    while stored := (yield from pages()):
        found += yield from _replace(handle, name, "list", dict(enumerate(stored, start)), split)
        start += len(stored)
    return found


def _fields(target: Bound, name: str) -> Pager[tuple[bytes, bytes]]:
    cursor: int | None = 0

    def page() -> Op[list[tuple[bytes, bytes]] | None]:
        nonlocal cursor
        if cursor is None:
            return None
        place, found = yield from target.redis.send(
            ("HSCAN", target.keys[name], cursor, "COUNT", _FIELDS_AT_ONCE)
        )
        cursor = int(place) or None
        return pairs_in(found)

    return page


def _seal_hash(
    target: Bound, name: str, split: Split = headless, is_text: Callable[[bytes], bool] = bool
) -> Op[int]:
    pages, found = _fields(target, name), 0
    while (pairs := (yield from pages())) is not None:
        values = {field.decode(): value for field, value in pairs if is_text(field)}
        found += yield from _replace(target, name, "hash", values, split)
    return found


def _seal_reminder(handle: Handle) -> Op[int]:
    text = yield from handle.redis.send(("GET", handle.keys["reminder"]))
    return (yield from _replace(handle, "reminder", "string", {"": text}, headless))


def _key_digests(handle: Handle, key: DataKey) -> Op[int]:
    pages, found = _fields(handle, "keys"), 0
    while (pairs := (yield from pages())) is not None:
        records = [
            (field.decode(), old.decode(), json_text(record | {"digest": key.digest(digest)}))
            for field, old in pairs
            if (digest := (record := msgspec.json.decode(old)).get("digest")) and not digest.startswith(KEYED)
        ]
        if records:
            yield from scripts.seal_values(
                handle, name="keys", type="hash", places=[], records=records, split=headless
            )
        found += len(records)
    return found


def _seal_mail(handle: Handle) -> Op[int]:
    """A stream cannot be changed, so it is written anew. That also drops the bytes of acknowledged mail."""
    agents, found = (yield from scripts.mail_overview(handle)).agents, 0
    for agent, stream in [*((agent, None) for agent in agents), (None, "shutdowns"), (None, "dead")]:
        found += yield from with_staging(handle, "bodies", partial(_seal_stream, handle, agent, stream))
    return found


def _seal_stream(handle: Handle, agent: str | None, stream: str | None, bodies: StagedList) -> Op[int]:
    key, after = handle.keys.named(stream or f"mail:{agent}"), START.encode()
    while entries := (
        yield from handle.redis.send(("XRANGE", key, b"(" + after, "+", "COUNT", _MAILS_AT_ONCE))
    ):
        found = [(id, dict(pairs_in(fields))[b"body"]) for id, fields in entries]
        yield from bodies.extend(b"%b %b" % (id, body) for id, body in found if not is_sealed(body))
        after = entries[-1][0]
    yield from scripts.mail_erase(handle, mail=None, agent=agent, stream=stream, bodies=bodies.name)
    return bodies.length


def _seal_objects(handle: Handle) -> Op[int]:
    for summary in (False, True):
        for name in (yield from own_objects(handle, summaries=summary)):
            if not name.is_sealed:
                yield from rewrite(handle, name.start, lambda _, now: not now.is_sealed, summary=summary)
    return 0
