"""Moving a session to a file and back. Files are read and written through `Call`, off the event loop."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import asdict
from functools import partial
from typing import IO, Literal, NamedTuple, TypeAlias, get_args

import msgspec

from memstore._checks import check_name
from memstore._errors import Conflict, InvalidArgument
from memstore._messages import encode
from memstore._ops.handle import Backend, Handle
from memstore._ops.log import Page, Scan, read_page, read_summaries
from memstore._ops.sessions import MAX_PINS, require
from memstore._ops.staging import Staging, read_notes
from memstore._policy import policy_from_state
from memstore._rows import Row, decode_row
from memstore._store.effects import Call, Op
from memstore._transcripts import markdown
from memstore._transcripts.files import File, scratch_file, writing
from memstore._transcripts.lines import (
    FORMAT,
    ROW_FIELDS,
    VERSION,
    End,
    EntryLine,
    Header,
    SummaryLine,
    json_line,
)
from memstore._transcripts.parcel import Content, Parcel, next_batch
from memstore._transcripts.reading import FORMATS, policy_of, read_lines

Form: TypeAlias = Literal["full", "messages", "markdown"]
Progress: TypeAlias = Callable[[int, int], object]
"""Is told how many entries are done, and of how many."""

_TRIES = 5
_SUMMARY_PAGE = 100
_WHOLE_LOG = 2**40


def _unwatched(done: int, total: int) -> None:
    pass


def export(handle: Handle, file: File, form: Form, progress: Progress = _unwatched) -> Op[int]:
    if form not in get_args(Form):
        raise InvalidArgument(f"form must be 'full', 'messages' or 'markdown', not {form!r}")
    with ExitStack() as stack:
        summaries = stack.enter_context(scratch_file())
        log, header = yield from _freeze(handle, summaries if form == "full" else None)
        write = stack.enter_context(writing(file))
        out = _Rendering(write, form, log, summaries)
        yield Call(partial(out.start, header))
        scan = Scan(handle, 0, log.count_)
        while scan.position < log.count_:
            yield Call(partial(out.rows, _unerased(handle, log, (yield from scan.page())).raw))
            progress(scan.position, log.count_)
        # A page's epoch is read before its rows, so this vouches for the last page.
        _unerased(handle, log, (yield from read_page(handle, 0, 0, rows=False)))
        yield Call(out.end)
        yield Call(stack.pop_all().close)
    return out.written


def _unerased(handle: Handle, log: Page, page: Page | None) -> Page:
    if page is None or page.epoch != log.epoch:
        raise Conflict(f"session {handle.id!r} was redacted or deleted while it was exported; try again")
    return page


def _freeze(handle: Handle, summaries: IO[bytes] | None) -> Op[tuple[Page, Header]]:
    """Read all that can change under an export. After that only an erasure can spoil it."""
    for _ in range(_TRIES):
        log = yield from read_page(handle, 0, _WHOLE_LOG, rows=False)
        if log is None:
            raise handle.not_found()
        snapshot = yield from require(handle)
        pins, reminder = yield from read_notes(handle)
        header = Header(
            format=FORMAT,
            version=VERSION,
            id=handle.id,
            policy=asdict(handle.policy or policy_from_state(snapshot.state)),
            origin=snapshot.state.get("origin"),
            scale=float(snapshot.state.get("scale", 1)),
            overhead=snapshot.number("overhead"),
            pins=dict(sorted(pins.items())),
            reminder=reminder,
        )
        if summaries is None:
            return log, header
        summaries.seek(0)
        summaries.truncate()
        for start in range(0, snapshot.summaries, _SUMMARY_PAGE):
            found = yield from read_summaries(handle, start, start + _SUMMARY_PAGE - 1)
            lines = [encode(summary) + b"\n" for summary in found if summary.end <= log.count_]
            yield Call(partial(summaries.writelines, lines))
        summaries.seek(0)
        now = yield from read_page(handle, 0, log.count_, rows=False)
        if now and now.epoch == log.epoch and _retracted(now, log.count_) == _retracted(log, log.count_):
            return log, header
    raise Conflict(f"session {handle.id!r} kept being rewound or redacted while it was exported; try again")


def _retracted(page: Page, stop: int) -> list[tuple[int, int]]:
    return [(run.start, min(run.end, stop)) for run in page.runs if run.start < stop]


class _Rendering:
    def __init__(self, write: Callable[[bytes], object], form: Form, log: Page, summaries: IO[bytes]) -> None:
        self._write, self._form, self._log = write, form, log
        self._summaries = (msgspec.convert(msgspec.json.decode(line), SummaryLine) for line in summaries)
        self._summary = next(self._summaries, None)
        self.written = self._summaries_written = 0

    def start(self, header: Header) -> None:
        if self._form != "messages":
            self._write(json_line(header) if self._form == "full" else markdown.title(header.id))

    def rows(self, raw: list[bytes]) -> None:
        self._write(b"".join(line for row in map(decode_row, raw) for line in self._lines(row)))

    def _lines(self, row: Row) -> Iterator[bytes]:
        retracted = self._log.run_at(row.seq) is not None
        if self._form == "full":
            yield json_line(
                EntryLine(
                    seq=row.seq,
                    at=row.at,
                    retracted=retracted,
                    erased_tokens=row.tokens if row.redacted else None,
                    message=row.message,
                    **{name: getattr(row, name) for name in ROW_FIELDS},
                )
            )
        elif retracted:
            return
        else:
            yield json_line(row.message) if self._form == "messages" else markdown.section(row)
        self.written += 1
        if self._summary and self._summary.end == row.seq + 1:
            yield json_line(self._summary)
            self._summary, self._summaries_written = next(self._summaries, None), self._summaries_written + 1

    def end(self) -> None:
        if self._form == "full":
            self._write(json_line(End(entries=self.written, summaries=self._summaries_written)))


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
    progress: Progress = _unwatched,
) -> Op[Imported]:
    if session_id is not None:
        check_name("the session id", session_id)
    seconds, micros = yield from backend.link.send(("TIME",))
    with closing(Parcel(int(seconds) + int(micros) / 1e6)) as parcel:
        lines = read_lines(file, conversation, warn)
        try:
            while (yield Call(partial(parcel.take_some, lines))):
                pass
        finally:
            with suppress(ValueError):  # After a cancellation, its last step is still running in a thread.
                lines.close()
        if not parcel.count and not parcel.header:
            raise InvalidArgument(f"the file holds no messages; {FORMATS}")
        if parcel.header and len(parcel.header.pins) > MAX_PINS:
            raise InvalidArgument(f"the export has over {MAX_PINS} pins, which is the limit; remove some")

        target = Handle(backend, session_id or parcel.own_id)
        if not (yield from _exists(target)):
            try:
                yield from _install(parcel, target, progress)
                return Imported(target, parcel.count, is_new=True)
            except Conflict:
                if not (yield from _exists(target)):  # Otherwise the same import may just have won a race.
                    raise
        if not (yield from _begins_with(target, parcel, progress)):
            raise Conflict(
                f"session {target.id!r} already exists with other content, so nothing was imported; "
                "choose another id, or delete it first"
            )
        return Imported(target, parcel.count, is_new=False)


def _exists(target: Handle) -> Op[bool]:
    return (yield from read_page(target, 0, 0, rows=False)) is not None


def _install(parcel: Parcel, target: Handle, progress: Progress) -> Op[None]:
    staging, header = Staging(target), parcel.header
    parcel.rewind()
    try:
        while rows := (yield Call(parcel.next_rows)):
            for raw, retracted in rows:
                staging.note_row(decode_row(raw), retracted)
            yield from staging.push("messages", [raw for raw, _ in rows])
            progress(staging.state["count"], parcel.count)
        while summaries := (yield Call(partial(next_batch, parcel.summaries))):
            yield from staging.push("summaries", summaries)
        if header is None:
            yield from staging.install(target.backend.default_policy, None, {}, None)
        else:
            staging.state.update(scale=header.scale, overhead=header.overhead)
            yield from staging.install(policy_of(header), header.origin, header.pins, header.reminder)
    except BaseException:
        yield from staging.discard()
        raise


def _begins_with(target: Handle, parcel: Parcel, progress: Progress) -> Op[bool]:
    if parcel.header and not parcel.count:  # Then its notes are all the content that it has.
        return (yield from read_notes(target)) == (parcel.header.pins, parcel.header.reminder)
    scan, stored = Scan(target, 0, parcel.count), Content()
    while page := (yield from scan.page()):
        for row in map(decode_row, page.raw):
            stored.add(row, page.run_at(row.seq) is not None)
        progress(scan.position, parcel.count)
    return stored.digest == parcel.content.digest
