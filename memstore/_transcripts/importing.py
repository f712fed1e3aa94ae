"""Making a session from a file. Files are read through `Call`, off the event loop."""

from collections import deque
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from typing import NamedTuple

from memstore._checks import check_name
from memstore._errors import Conflict, InvalidArgument
from memstore._redis.effects import Call, Op
from memstore._redis.scripts import Notes
from memstore._sessions.about import stored_fields, title_and_meta
from memstore._sessions.copying import NewSession
from memstore._sessions.handle import Backend, Handle
from memstore._sessions.log import Scan, read_runs, summary_pages
from memstore._sessions.notes import MAX_PINS, pins_in, read_notes, reminder_in
from memstore._sessions.status import require
from memstore._transcripts.files import Progress, unwatched
from memstore._transcripts.lines import Header
from memstore._transcripts.reading import policy_of, read_lines
from memstore._transcripts.shapes import FORMATS
from memstore._transcripts.spool import Content, Spool
from memstore._types import File
from memstore._values import Summary


class Imported(NamedTuple):
    handle: Handle
    messages: int
    is_new: bool


def import_session(
    backend: Backend,
    file: File,
    session_id: str | None,
    conversation: int | None,
    warn: Callable[[str], object],
    progress: Progress = unwatched,
) -> Op[Imported]:
    if session_id is not None:
        check_name("the session id", session_id)
    seconds, micros = yield from backend.redis.send(("TIME",))
    with closing(Spool(int(seconds) + int(micros) / 1e6)) as spool:
        lines = read_lines(file, conversation, warn)
        try:
            while (yield Call(partial(spool.take_some, lines))):
                pass
        finally:
            with suppress(ValueError):  # After a cancellation, its last step is still running in a thread.
                lines.close()
        if not spool.count and not spool.header:
            raise InvalidArgument(f"the file holds no messages; {FORMATS}")
        if spool.header and len(spool.header.pins) > MAX_PINS:
            raise InvalidArgument(f"the export has over {MAX_PINS} pins, which is the limit; remove some")

        target = Handle(backend, session_id or spool.own_id)
        if not (yield from _exists(target)):
            try:
                yield from NewSession(target).made_by(partial(_install, spool, target, progress))
                return Imported(target, spool.count, is_new=True)
            except Conflict:
                if not (yield from _exists(target)):  # Otherwise the same import may just have won a race.
                    raise
        stored = Content()
        if not (yield from _begins_with(target, spool, stored, progress)):
            raise Conflict(
                f"session {target.id!r} already exists with other content, so nothing was imported; "
                "choose another id, or delete it first"
            )
        if ignored := (yield from _differences(target, spool, stored)):
            warn(
                f"session {target.id!r} already has these messages and was left as it is, though it differs "
                f"from the file in {', '.join(ignored)}; to get the file's, import it under another id"
            )
        return Imported(target, spool.count, is_new=False)


def _exists(target: Handle) -> Op[bool]:
    return (yield from read_runs(target)) is not None


def _install(spool: Spool, target: Handle, progress: Progress, new: NewSession) -> Op[None]:
    header, codec = spool.header, target.backend.codec
    spool.rewind()
    while rows := (yield Call(spool.next_rows)):
        yield from new.add_rows(rows, [codec.stored_row(row) for row, _ in rows])
        progress(new.state["count"], spool.count)
    while summaries := (yield Call(spool.next_summaries)):
        yield from new.add_summaries(
            [(summary, codec.stored_summary(summary, covered)) for summary, covered in summaries]
        )
    if header is None:
        yield from new.install(target.backend.default_policy, None, {})
    else:
        new.state.update(scale=header.scale, overhead=header.overhead)
        yield from new.install(policy_of(header), header.origin, _notes_in(header))


def _notes_in(header: Header) -> Notes:
    about = {name: value for name, value in stored_fields(header.title, header.meta).items() if value}
    notes: Notes = {"pins": header.pins, "reminder": header.reminder or "", "about": about}
    return {name: note for name, note in notes.items() if note}


def _begins_with(target: Handle, spool: Spool, stored: Content, progress: Progress) -> Op[bool]:
    """Adds the session's entries to `stored`."""
    if spool.header and not spool.count:  # Then its notes are all the content that it has.
        return (yield from read_notes(target)) == _notes_in(spool.header)
    scan = Scan(target, 0, spool.count)
    while page := (yield from scan.page()):
        for row in page.rows():
            stored.add(row, page.run_at(row.seq) is not None)
        progress(scan.start, spool.count)
    return stored.digest == spool.content.digest


def _differences(target: Handle, spool: Spool, stored: Content) -> Op[list[str]]:
    """What an import would have set, had the session not been there."""
    found = []
    if header := spool.header:
        if count := (yield from _other_summaries(target, spool)):
            found.append(f"{count:,} {'summary' if count == 1 else 'summaries'}")
        state, notes = (yield from require(target)).state, (yield from read_notes(target))
        title, meta = title_and_meta(notes)
        pairs = {
            "the pins": (pins_in(notes), header.pins),
            "the reminder": (reminder_in(notes), header.reminder),
            "the title": (title, header.title or None),
            "meta": (meta, header.meta),
            "the policy": (target.policy_for(state), policy_of(header)),
        }
        found += [name for name, (ours, theirs) in pairs.items() if ours != theirs]
    if stored.labels.digest() != spool.content.labels.digest():
        found.append("its entries' speakers, times or meta")
    return found


def _other_summaries(target: Handle, spool: Spool) -> Op[int]:
    """How many of the file's summaries the session lacks. Those that it has gained since do not count."""
    spool.rewind()
    pages, ours, count = summary_pages(target), deque[Summary](), 0
    while batch := (yield Call(spool.next_summaries)):
        for theirs, _ in batch:
            if not ours:
                ours.extend(summary for summary, _ in (yield from pages()) or ())
            own = ours.popleft() if ours else None
            count += not own or (own.end, own.text, own.identifiers) != (
                theirs.end,
                theirs.text,
                theirs.identifiers,
            )
    return count
