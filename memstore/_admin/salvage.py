"""Saves what can still be read of a damaged session's log. It trusts neither the state nor any other key."""

from collections.abc import Iterable
from functools import partial

from memstore._errors import CannotOpen, IncompatibleData
from memstore._messages.validate import encode
from memstore._redis import scripts
from memstore._redis.commands import pairs_in
from memstore._redis.effects import Apart, Op
from memstore._redis.errors import REFUSALS
from memstore._sessions.handle import Handle
from memstore._sessions.log import unchecked
from memstore._storage.archive import Name
from memstore._transcripts.files import writing
from memstore._types import File


def _objects(handle: Handle, folder: str) -> Op[list[Name]]:
    """Those that the session has, or if it has lost their names, all that are there."""
    yield Apart(partial(handle.redis.archive.require_store, folder))
    records = yield from handle.redis.send(("LRANGE", handle.keys["objects"], 1, -1))
    names = [
        name for record in records if (name := Name.of(record.decode(errors="replace").partition(" ")[2]))
    ]
    names = names or (yield Apart(partial(handle.redis.archive.names, folder)))
    return sorted(name for name in names if not name.is_summary)


def salvage(handle: Handle, file: File) -> Op[tuple[int, int]]:
    """Writes bare messages, undone ones too. Gives how many, and how many entries could not be read."""
    state, keys, _, _ = yield from scripts.inspect_keys(handle)
    count = next((key.length for key in keys if key.name == "messages"), 0)
    if not count and "archive" not in state:
        raise handle.not_found()
    if "data_key" in state and not handle.redis.keyring:
        raise CannotOpen(REFUSALS[b"sealed"][1].format(session=handle.id))
    key, saved, lost, archived = (yield from handle.data_key()), 0, 0, 0
    with writing(file) as write:

        def save(rows: Iterable[bytes]) -> None:
            nonlocal saved, lost
            for stored in rows:
                try:
                    row = handle.backend.codec.row(key.opened(stored) if key else stored)
                except IncompatibleData:
                    lost += 1
                    continue
                if row.seq >= archived:
                    saved += 1
                    write(encode(row.message) + b"\n")

        if folder := state.get("archive"):
            patches = dict(pairs_in((yield from handle.redis.send(("HGETALL", handle.keys["patches"])))))
            for name in (yield from _objects(handle, folder)):
                try:
                    rows = yield Apart(partial(handle.redis.archive.rows, folder, name, handle.id, key))
                except IncompatibleData:
                    lost += name.stop - name.start
                else:
                    save(patches.get(b"%d" % seq, row) for seq, row in enumerate(rows, name.start))
                    archived = max(archived, name.stop)
        pages = unchecked(handle, "messages", count)
        while page := (yield from pages()):
            save(page)
    return saved, lost
