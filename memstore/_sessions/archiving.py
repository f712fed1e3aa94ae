"""Moves rows to the archive. An object is written, read back, and then swapped in by one fenced script."""

from collections.abc import Callable
from functools import partial

from memstore._errors import Conflict
from memstore._messages.blocks import is_prompt
from memstore._redis import scripts
from memstore._redis.effects import Call, Op
from memstore._sessions import litter
from memstore._sessions.about import keep_opening
from memstore._sessions.handle import Handle
from memstore._sessions.log import OPENING_WITHIN, Scan, read_page
from memstore._storage.archive import Name, epoch_tag, new_folder, packed

_MOST_ROWS, _MOST_BYTES = 256, 2**20
"""In an object, unless it has only one row."""
_FIRST_ROWS = 4  # As `read_changes.lua` reads.
_MOST_TRIES = 20


def archive_now(handle: Handle) -> Op[int]:
    """All of it, as if it were idle. Says how many rows have left Redis."""
    if not (yield from scripts.read_archive(handle)):
        raise handle.not_found()
    store_id = yield from litter.check_in(handle.backend, making=True)
    moved = yield from archive(handle, store_id or "", whole=True)
    yield from litter.check_in(handle.backend, beating=True)
    return moved


def archive(
    handle: Handle, store_id: str, *, whole: bool = False, stopping: Callable[[], bool] = lambda: False
) -> Op[int]:
    """What is due to go when it starts."""
    if not (first := (yield from scripts.read_archive(handle, whole=whole))):
        return 0
    if first.patches:
        yield from erase_redacted(handle)
    found, tries, has_more, needs_title = first, 0, True, first.is_idle
    while has_more and not stopping():
        if has_more := found.archived < (stop := min(first.worth_archiving, found.length)):
            folder = found.folder or new_folder(store_id, handle.id)
            tries = 0 if (yield from _swap(handle, found, folder, found.archived, stop)) else tries + 1
            _check_tries(handle, tries)
        elif not found.spare_rows:
            break
        if needs_title and not tries:  # So that listing it needs no object.
            needs_title = False
            yield from keep_opening(handle, found.stamp)
        yield from scripts.archive_trim(handle, idle_at=first.length if first.is_idle else None)
        if not (later := (yield from scripts.read_archive(handle, whole=whole))):
            break
        found = later
    return max(0, found.away - first.away)


def _check_tries(handle: Handle, tries: int) -> None:
    if tries >= _MOST_TRIES:
        raise Conflict(
            f"session {handle.id!r} kept being rewound or redacted while it was archived, or the archive is "
            "too slow for lock_ttl; try again"
        )


def _swap(
    handle: Handle, found: scripts.Archived, folder: str, start: int, stop: int, replacing: str | None = None
) -> Op[bool]:
    """One object, of the first of these rows, or of all if it is `replacing` another."""
    rows = yield from _rows_for_an_object(handle, start, stop, bool(replacing))
    if not rows or (replacing and start + len(rows) != stop):
        return False
    key, stop = (yield from handle.data_key(seal=True)), start + len(rows)
    lead = 0 if found.folder else (yield from _lead(handle))
    if folder != (
        yield from scripts.archive_begin(handle, stamp=found.stamp, stop=stop, folder=folder, lead=lead)
    ):
        return False
    name, data = yield Call(partial(packed, handle.id, folder, start, rows, found.stamp, key))
    deadline = (yield from scripts.clock(handle)) + litter.swap_seconds(handle.backend)
    paths = [f"{folder}/{each}" for each in (name, replacing) if each]
    for path in paths:
        yield from litter.note(handle, path, deadline + 0.001)
    yield Call(partial(handle.redis.archive.write, paths[0], data))
    outcome = yield from scripts.archive_swap(
        handle,
        folder=folder,
        name=name,
        bytes=sum(map(len, rows)),
        start=start,
        stop=stop,
        head=handle.backend.codec.row_head(rows[-1]),
        replacing=replacing,
        stamp=found.stamp,
        deadline=deadline,
    )
    if outcome == "ok":
        yield from litter.note(handle, paths.pop(0), None)
    for path in paths:
        yield from litter.clear(handle, path)
    return outcome == "ok"


def _rows_for_an_object(handle: Handle, start: int, stop: int, all_of_them: bool) -> Op[list[bytes]]:
    scan = Scan(handle, start, stop if all_of_them else min(stop, start + _MOST_ROWS), length=_MOST_ROWS)
    rows, size = list[bytes](), 0
    while page := (yield from scan.page()):
        page.rows()  # A damaged one stays where `doctor` finds it.
        for row in page.stored:
            if (size := size + len(row)) > _MOST_BYTES and rows and not all_of_them:
                return rows
            rows.append(row)
    return rows


def _lead(handle: Handle) -> Op[int]:
    """How many of the first rows every context reads: any system messages, and the opening request."""
    page = yield from read_page(handle, 0, OPENING_WITHIN)
    rows = page.live_rows() if page else []
    opening = next((row.seq for row in rows if is_prompt(row.message) and not row.mail), OPENING_WITHIN - 1)
    return max(_FIRST_ROWS, 2 * opening + 2 if opening >= _FIRST_ROWS else 0)


def rewrite(handle: Handle, seq: int, is_needed: Callable[[scripts.Archived, Name], bool]) -> Op[int | None]:
    """Replaces the object that has this entry, if there is one and that is needed. Gives its stop."""
    for tries in range(_MOST_TRIES + 1):
        _check_tries(handle, tries)
        found = yield from scripts.read_archive(handle, start=seq, stop=seq + 1)
        if not (found and found.names and (name := Name.of(found.names[0]))):
            break
        if not is_needed(found, name) or (
            yield from _swap(handle, found, found.folder, name.start, name.stop, name.text)
        ):
            return name.stop
    return None


def erase_redacted(handle: Handle) -> Op[None]:
    """`redact.lua` puts the tombstone in `patches`, with "!SEQ" until no object has the entry's text."""
    found, archive = (yield from scripts.read_archive(handle)), handle.redis.archive
    if not found or not (seqs := [int(field[1:]) for field in found.patches if field[0] == "!"]):
        return
    yield Call(partial(archive.require_store, folder := found.folder))
    for seq in seqs:
        yield from rewrite(handle, seq, partial(_is_patched, seq))
        yield from _remove_other_copies(handle, folder, seq)
    yield from scripts.archive_erased(handle, folder=folder, seqs=seqs)


def _remove_other_copies(handle: Handle, folder: str, seq: int) -> Op[None]:
    """Swaps that were cut short leave them. One of an earlier epoch can never be swapped in."""
    archive = handle.redis.archive
    for tries in range(_MOST_TRIES + 1):
        _check_tries(handle, tries)
        there: list[Name] = yield Call(partial(archive.names, folder))
        found = yield from scripts.read_archive(handle, start=seq, stop=seq + 1)
        if not found or found.folder != folder:
            return
        if set(found.names) <= {each.text for each in there}:  # If not, another has just replaced it.
            others = (
                each for each in there if each.start <= seq < each.stop and each.text not in found.names
            )
            stale = [each for each in others if each.epoch_tag != epoch_tag(found.stamp)]
            yield Call(partial(archive.remove, folder, stale))
            return


def _is_patched(seq: int, found: scripts.Archived, _: Name) -> bool:
    return str(seq) in found.patches
