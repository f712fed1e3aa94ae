"""Writing a session to a file. Files are written through `Call`, off the event loop."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import asdict
from functools import partial
from typing import IO, get_args

import msgspec

from memstore._errors import Conflict, InvalidArgument
from memstore._messages.validate import encode
from memstore._redis.effects import Call, Op
from memstore._redis.rows import Row
from memstore._sessions.about import title_and_meta
from memstore._sessions.copying import TRIES, runs_before
from memstore._sessions.handle import Handle
from memstore._sessions.log import END, Page, Scan, read_runs, summary_pages
from memstore._sessions.notes import pins_in, read_notes, reminder_in
from memstore._sessions.status import require
from memstore._transcripts import markdown
from memstore._transcripts.files import Progress, scratch_file, unwatched, writing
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
from memstore._types import File, Form


def export(handle: Handle, file: File, form: Form, progress: Progress = unwatched) -> Op[int]:
    if form not in get_args(Form):
        raise InvalidArgument(f"form must be 'full', 'messages' or 'markdown', not {form!r}")
    with ExitStack() as stack:
        summaries = stack.enter_context(scratch_file())
        log, header = yield from _freeze(handle, summaries if form == "full" else None)
        write = stack.enter_context(writing(file))
        out = _Rendering(write, form, log, summaries)
        yield Call(partial(out.start, header))
        scan = Scan(handle, 0, log.count)
        while scan.start < log.count:
            yield Call(partial(out.rows, _unerased(handle, log, (yield from scan.page())).rows))
            progress(scan.start, log.count)
        _unerased(handle, log, (yield from read_runs(handle)))
        yield Call(out.end)
        yield Call(stack.pop_all().close)
    return out.written


def _unerased(handle: Handle, log: Page, page: Page | None) -> Page:
    if page is None or page.epoch != log.epoch:
        raise Conflict(f"session {handle.id!r} was redacted or deleted while it was exported; try again")
    return page


def _freeze(handle: Handle, summaries: IO[bytes] | None) -> Op[tuple[Page, Header]]:
    """Read all that can change under an export. After that only an erasure can spoil it."""
    for _ in range(TRIES):
        log = yield from read_runs(handle, 0, END)
        if log is None:
            raise handle.not_found()
        state, notes = (yield from require(handle)).state, (yield from read_notes(handle))
        title, meta = title_and_meta(notes)
        header = Header(
            format=FORMAT,
            version=VERSION,
            id=handle.id,
            policy=asdict(handle.policy_for(state)),
            origin=state.origin,
            scale=state.scale,
            overhead=state.overhead,
            pins=pins_in(notes),
            reminder=reminder_in(notes),
            title=title,
            meta=meta,
        )
        if summaries is None:
            return log, header
        summaries.seek(0)
        summaries.truncate()
        pages = summary_pages(handle)
        while found := (yield from pages()):
            lines = [encode(summary) + b"\n" for summary, _ in found if summary.end <= log.count]
            yield Call(partial(summaries.writelines, lines))
        summaries.seek(0)
        now = yield from read_runs(handle, 0, log.count)
        if now and now.epoch == log.epoch and runs_before(now, log.count) == runs_before(log, log.count):
            return log, header
    raise Conflict(f"session {handle.id!r} kept being rewound or redacted while it was exported; try again")


class _Rendering:
    def __init__(self, write: Callable[[bytes], object], form: Form, log: Page, summaries: IO[bytes]) -> None:
        self._write, self._form, self._log = write, form, log
        self._summaries = (msgspec.convert(msgspec.json.decode(line), SummaryLine) for line in summaries)
        self._summary = next(self._summaries, None)
        self.written = self._summaries_written = 0

    def start(self, header: Header) -> None:
        if self._form != "messages":
            self._write(json_line(header) if self._form == "full" else markdown.title(header.id))

    def rows(self, rows: Callable[[], list[Row]]) -> None:
        self._write(b"".join(line for row in rows() for line in self._lines(row)))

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
