"""Removing objects from the archive, which is done only on a record. `archiving.py` has a redaction's.

The set `litter` has "PATH SESSION" for each object or folder that may come to be left over, with the time at
which to look. The record is made first: before an object is written or replaced, before a session is deleted,
and when it is given an expiry. If at that time the session does not have the path, it is removed.

A Redis that was restored has records of things that went another way. So Redis and the archive each keep a
*beat*, which rises first in Redis. If the archive's is ahead, the records are dropped.
"""

import logging
import secrets
from collections.abc import Callable
from functools import partial

from memstore._errors import IncompatibleData, InvalidArgument, Unavailable
from memstore._logging import log
from memstore._redis import scripts
from memstore._redis.effects import Apart, Op
from memstore._sessions.handle import Backend, Handle
from memstore._storage.archive import Name, is_folder

_LOCKS_IN_A_SWAP = 10
_AT_ONCE, _DAMAGED_FOR = 100, 3600


def swap_seconds(backend: Backend) -> float:
    """How long a swap or an erasure may take, after which it counts as abandoned."""
    return _LOCKS_IN_A_SWAP * backend.settings.lock_ttl


def note(handle: Handle, path: str, at: float | None, was: str | None = None) -> Op[None]:
    """A folder's path ends with a slash."""
    return scripts.note_litter(handle.backend.shared, member=f"{path} {handle.id}", at=at, was=was)


def require_current(backend: Backend, own: scripts.Beat) -> Op[int]:
    """Gives the archive's beat. Workers' writes of it may pass each other, so it may be a little behind."""
    archive = backend.redis.archive
    theirs = yield Apart(partial(archive.require_store if own.written else archive.beat, own.id))
    if theirs and theirs < own.written - 1000 * swap_seconds(backend):
        raise Unavailable(
            f"the archive at {archive.url} is an old copy of the one that this Redis has been using; check "
            f"MEMSTORE_ARCHIVE_URL, or if that one is lost, empty the file {own.id}/beat to go on with this"
        )
    return int(theirs or 0)


def require_folder(handle: Handle, folder: str) -> Op[None]:
    """An erasure must not take another archive for the one that has this folder."""
    own = yield from scripts.archive_beat(handle.backend.shared)
    if own and folder.startswith(f"{own.id}/"):
        yield from require_current(handle.backend, own)
    else:
        yield Apart(partial(handle.redis.archive.require_store, folder))


def check_in(backend: Backend, *, beating: bool = False, making: bool = False) -> Op[str | None]:
    """Makes sure that the archive is this Redis's. Gives the store's id there, which `making` can make."""
    archive, shared = backend.redis.archive, backend.shared
    own = yield from scripts.archive_beat(shared)
    if making and not own:
        yield Apart(partial(archive.beat, "none"))  # An archive that cannot be used must not get an id.
        own = yield from scripts.archive_beat(shared, id=secrets.token_hex(6))
    if not own:
        return None
    theirs = yield from require_current(backend, own)
    latest = yield from scripts.archive_beat(shared)
    if is_restored := theirs > (latest or own).beat:
        yield from backend.redis.send(("DEL", shared.keys["litter"]))
        said = "Redis is older than the archive, so no object is removed on its earlier records"
        log(logging.WARNING, "restored", said, fix="`memstore doctor` lists the objects that are left over")
    if (beating or is_restored or not own.written) and (
        new := (yield from scripts.archive_beat(shared, after=theirs))
    ):
        beat = 0
        while new and beat < new.beat:  # Again if this was held up, and has overwritten a later one.
            yield Apart(partial(archive.set_beat, new.id, beat := new.beat, is_first=not new.written))
            new = yield from scripts.archive_beat(shared, written=beat)
            new = new and new._replace(beat=new.written)
    return own.id


def clear(handle: Handle, path: str, was: str | None = None) -> Op[int]:
    """Removes an object or a folder unless the session has it, and says how many objects that was.

    An object's swap must be over, or past its deadline.
    """
    archive, (folder, _, text) = handle.redis.archive, path.rpartition("/")
    name, gone, again = Name.of(text), [], None
    if is_folder(folder):
        yield from require_folder(handle, folder)
        there: list[Name] = yield Apart(partial(archive.names, folder))
        start, of_summaries = (name.start, name.is_summary) if name else (0, False)
        anyones = Handle(handle.backend, handle.id)
        found = yield from scripts.read_archive(anyones, start=start, stop=start + 1, summaries=of_summaries)
        if not found or found.folder != folder:
            gone = [each for each in there if not text or each == name]
            if not text:
                yield Apart(partial(archive.remove_keys, folder))
        elif not text:
            again = found.expires_ms / 1000 + 0.001 if found.expires_ms else None
        elif text not in found.names and set(found.names) <= {each.text for each in there}:
            gone = [each for each in there if each == name]  # Or else it may be the only copy.
        yield Apart(partial(archive.remove, folder, gone))
    yield from note(handle, path, again, was)
    return len(gone)


def tidy(backend: Backend, stopping: Callable[[], bool]) -> Op[int]:
    """A worker's part: clears what is due."""
    removed = 0
    while not stopping() and (due := (yield from scripts.read_litter(backend.shared, limit=_AT_ONCE)).some):
        if not (yield from check_in(backend)):  # Nothing shows that these records are of this archive.
            break
        for member, at in (yield from scripts.read_litter(backend.shared, limit=_AT_ONCE)).some:
            path, _, session_id = member.partition(" ")
            try:
                removed += yield from _clear_due(Handle(backend, session_id), path, at)
            except InvalidArgument:
                yield from scripts.note_litter(backend.shared, member=member, at=None)
        if len(due) < _AT_ONCE:
            break
    return removed


def _clear_due(handle: Handle, path: str, at: str) -> Op[int]:
    now = yield from scripts.clock(handle)
    if now < float(at):  # On a Cluster, the deadline goes by the clock of the session's own node.
        return 0
    try:
        return (yield from clear(handle, path, at))
    except IncompatibleData:  # A damaged session may need it.
        yield from note(handle, path, now + _DAMAGED_FOR, at)
        return 0
