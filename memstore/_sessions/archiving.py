"""Moves rows and old summaries to the archive.

An object is written, read back, and then swapped in by one fenced script.
"""

import math
from collections.abc import Callable
from functools import partial

from memstore._errors import Conflict
from memstore._messages.blocks import is_prompt
from memstore._redis import scripts
from memstore._redis.effects import Apart, Call, Op
from memstore._redis.rows import split_summary
from memstore._redis.state import OPENING_WITHIN
from memstore._sessions import litter
from memstore._sessions.about import keep_opening
from memstore._sessions.handle import Handle
from memstore._sessions.log import END, Scan, read_page, read_stored_summaries
from memstore._storage.archive import Name, Piece, new_folder, packed, stamp_tag

_MOST_ROWS, _MOST_BYTES = 256, 2**20
"""In an object, unless it has only one row."""
_FIRST_ROWS = 4  # As `read_changes.lua` reads.
_MOST_TRIES = 20


def archive_now(handle: Handle) -> Op[int]:
    """All of it, as if it were idle. Says how many rows have left Redis."""
    if not (yield from scripts.read_archive(handle, even_if_none=True)):
        raise handle.not_found()
    store_id = yield from litter.check_in(handle.backend, making=True)
    moved = yield from archive(handle, store_id or "", whole=True)
    yield from litter.check_in(handle.backend, beating=True)
    return moved


def archive(
    handle: Handle, store_id: str, *, whole: bool = False, stopping: Callable[[], bool] = lambda: False
) -> Op[int]:
    """What is due to go when it starts."""
    if not (first := (yield from scripts.read_archive(handle, whole=whole, even_if_none=True))):
        return 0
    if first.patches:
        yield from erase_redacted(handle)
    found, tries, has_more, needs_title = first, 0, True, first.is_idle
    while has_more and not stopping():
        piece = None
        if has_more := found.archived < (stop := min(first.worth_archiving, found.length)):
            piece = yield from _rows(
                handle, found.archived, min(stop, found.archived + _MOST_ROWS), _MOST_BYTES
            )
        elif has_more := found.summary_to_archive >= 0:
            piece = yield from _summary(handle, found.summary_to_archive)
        elif not found.spare_rows:
            break
        if has_more:
            folder = found.folder or new_folder(store_id, handle.id)
            tries = (
                0
                if (yield from _swap(handle, found.stamp, folder, piece, is_first=not found.folder))
                else tries + 1
            )
            _check_tries(handle, tries)
        if needs_title and not tries:  # So that listing it needs no object.
            needs_title = False
            yield from keep_opening(handle, found.stamp)
        yield from scripts.archive_trim(handle, idle_at=first.length if first.is_idle else None)
        if not (later := (yield from scripts.read_archive(handle, whole=whole, even_if_none=True))):
            break
        found = later
    return max(0, found.away - first.away)


def _check_tries(handle: Handle, tries: int) -> None:
    if tries >= _MOST_TRIES:
        raise Conflict(
            f"session {handle.id!r} kept being rewound or redacted while it was archived, or the archive is "
            "too slow for lock_ttl; try again"
        )


def _rows(handle: Handle, start: int, stop: int, most_bytes: float) -> Op[Piece | None]:
    scan, rows, size = Scan(handle, start, stop, length=_MOST_ROWS), list[bytes](), 0
    while size <= most_bytes and (page := (yield from scan.page())):
        page.rows()  # A damaged one stays where `doctor` finds it.
        for row in page.stored:
            if (size := size + len(row)) <= most_bytes or not rows:
                rows.append(row)
    return Piece(start, start + len(rows), rows) if rows else None


def _summary(handle: Handle, place: int) -> Op[Piece | None]:
    found = yield from read_stored_summaries(handle, place, place)
    return Piece(found[0][0].start, found[0][0].end, [found[0][1]], place) if found else None


def _swap(
    handle: Handle,
    stamp: str,
    folder: str,
    piece: Piece | None,
    *,
    is_first: bool = False,
    replacing: str | None = None,
) -> Op[bool]:
    """False if the session has changed since `stamp`, or another was first."""
    if piece is None:
        return False
    start, stop, lines, summary = piece
    key, lead = (yield from handle.data_key(seal=True)), (yield from _lead(handle)) if is_first else 0
    if handle.redis.keyring and not key:  # It has been deleted.
        return False
    begin = scripts.archive_begin(
        handle, stamp=stamp, stop=stop, summary=summary is not None, folder=folder, lead=lead
    )
    if (yield from begin) != folder:
        return False
    name, data = yield Call(partial(packed, handle.id, folder, piece, stamp, key))
    deadline = (yield from scripts.clock(handle)) + litter.swap_seconds(handle.backend)
    paths = [f"{folder}/{each}" for each in (name, replacing) if each]
    for path in paths:
        yield from litter.note(handle, path, deadline + 0.001)
    if (
        key and replacing and not replacing.endswith(".sealed")
    ):  # An older Redis has the one, and no key to the other.
        yield Apart(partial(handle.redis.archive.keep_key, folder, key))
    yield Apart(partial(handle.redis.archive.write, paths[0], data))
    last = lines[-1]
    outcome = yield from scripts.archive_swap(
        handle,
        folder=folder,
        name=name,
        bytes=sum(map(len, lines)),
        start=start,
        stop=stop,
        head=handle.backend.codec.row_head(last) if summary is None else split_summary(last)[0].decode(),
        summary=summary,
        replacing=replacing,
        stamp=stamp,
        deadline=deadline,
    )
    if outcome == "ok":
        yield from litter.note(handle, paths.pop(0), None)
    for path in paths:
        yield from litter.clear(handle, path)
    return outcome == "ok"


def _lead(handle: Handle) -> Op[int]:
    """How many of the first rows every context reads: any system messages, and the opening request."""
    page = yield from read_page(handle, 0, OPENING_WITHIN)
    rows = page.live_rows() if page else []
    opening = next((row.seq for row in rows if is_prompt(row.message) and not row.mail), OPENING_WITHIN - 1)
    return max(_FIRST_ROWS, 2 * opening + 2 if opening >= _FIRST_ROWS else 0)


def own_objects(handle: Handle, *, summaries: bool) -> Op[list[Name]]:
    own = list[Name]()
    while found := (
        yield from scripts.read_archive(
            handle, start=own[-1].stop if own else 0, stop=END, summaries=summaries
        )
    ):
        if not (names := [name for text in found.names if (name := Name.of(text))]):
            break
        own += names
    return own


def rewrite(
    handle: Handle, seq: int, is_needed: Callable[[scripts.Archived, Name], bool], *, summary: bool = False
) -> Op[None]:
    """Replaces the object that has this entry, or its summary, if there is one and that is needed."""
    for tries in range(_MOST_TRIES + 1):
        _check_tries(handle, tries)
        found = yield from scripts.read_archive(handle, start=seq, stop=seq + 1, summaries=summary)
        if not (found and found.names and (name := Name.of(found.names[0])) and is_needed(found, name)):
            return
        reading = _summary(handle, found.first_summary) if summary else _rows(handle, *name[1:3], math.inf)
        piece = yield from reading
        if (
            piece
            and piece[:2] == name[1:3]
            and (yield from _swap(handle, found.stamp, found.folder, piece, replacing=name.text))
        ):
            return


def erase_redacted(handle: Handle) -> Op[None]:
    """Scripts leave "!SEQ" in `patches` until no object has that entry's text, and "!summaries" likewise."""
    found = yield from scripts.read_archive(handle)
    if not found or not (marks := [field[1:] for field in found.patches if field[0] == "!"]):
        return
    yield from litter.require_folder(handle, folder := found.folder)
    for seq in (seqs := [int(mark) for mark in marks if mark.isdigit()]):
        yield from rewrite(handle, seq, partial(_is_patched, seq))
        yield from _remove_other_copies(handle, folder, seq)
    if stamp := found.stamp if "summaries" in marks else None:
        yield from _remove_retired_summaries(handle, folder)
    yield from scripts.archive_erased(handle, folder=folder, seqs=seqs, stamp=stamp)


def _is_patched(seq: int, found: scripts.Archived, _: Name) -> bool:
    return str(seq) in found.patches


def _remove_other_copies(handle: Handle, folder: str, seq: int) -> Op[None]:
    """Swaps that were cut short leave them. One with an earlier stamp can never be swapped in."""
    archive = handle.redis.archive
    for tries in range(_MOST_TRIES + 1):
        _check_tries(handle, tries)
        there: list[Name] = yield Apart(partial(archive.names, folder))
        found = yield from scripts.read_archive(handle, start=seq, stop=seq + 1)
        if not found or found.folder != folder:
            return
        if set(found.names) <= {each.text for each in there}:  # If not, another has just replaced it.
            copies = (each for each in there if each.start <= seq < each.stop and not each.is_summary)
            stale = [each for each in copies if each.text not in found.names and _is_stale(each, found)]
            yield Apart(partial(archive.remove, folder, stale))
            return


def _remove_retired_summaries(handle: Handle, folder: str) -> Op[None]:
    there: list[Name] = yield Apart(partial(handle.redis.archive.names, folder))
    if (found := (yield from scripts.read_archive(handle))) and found.folder == folder:
        own = set((yield from own_objects(handle, summaries=True)))
        stale = [each for each in there if each.is_summary and each not in own and _is_stale(each, found)]
        yield Apart(partial(handle.redis.archive.remove, folder, stale))


def _is_stale(name: Name, found: scripts.Archived) -> bool:
    """One that reaches further than any of which Redis knows is from after its backup, and is left."""
    offered = found.offered_summaries if name.is_summary else found.offered
    return name.stop <= offered and name.stamp_tag != stamp_tag(found.stamp)
