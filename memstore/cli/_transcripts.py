"""`memstore export` and `import`."""

import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, Annotated, Any

import typer

from memstore import InvalidArgument
from memstore._internal import SessionAdmin, StoreAdmin
from memstore._transcripts import files
from memstore._types import Form
from memstore.cli._common import AsJson, SessionId, existing, open_store
from memstore.cli._output import counted, print_error, print_json, print_note, printable

if TYPE_CHECKING:
    from rich.progress import Progress

app = typer.Typer()

_PANEL = "Move transcripts"
_QUIET_SECONDS = 0.5


@app.command(rich_help_panel=_PANEL)
def export(
    id: SessionId,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The file to write.", show_default="standard output")
    ] = None,
    messages: Annotated[bool, typer.Option("--messages", help="Only the messages, one a line.")] = False,
    markdown: Annotated[bool, typer.Option("--markdown", help="Something to read.")] = False,
) -> None:
    """Write a session as JSON lines, from which `import` restores it whole."""
    if messages and markdown:
        raise InvalidArgument("give --messages or --markdown, not both")
    form: Form = "messages" if messages else "markdown" if markdown else "full"
    path = None if output == Path("-") else output
    with open_store() as store, _transfer(hidden=path is None and sys.stdout.isatty()) as bar:
        count = SessionAdmin(existing(store, id)).export(
            path or sys.stdout.buffer, form, bar.shower("Writing")
        )
        sys.stdout.flush()
    if path:
        print_note(f"Wrote {counted(count, 'message')} to {path}.")


@app.command("import", rich_help_panel=_PANEL)
def import_(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The transcript, or - for standard input.")],
    session: Annotated[
        str | None,
        typer.Option(
            metavar="ID", help="The session to make.", show_default="an export's own, or from the content"
        ),
    ] = None,
    conversation: Annotated[
        int | None, typer.Option(metavar="N", help="Which one, counting from 1, if the file holds several.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Make a session from an export, Anthropic, OpenAI or ShareGPT messages, or Claude Code's JSONL.

    Prints the session's id. A failed import leaves nothing behind, and a repeated one changes nothing.
    """
    source = sys.stdin.buffer if file == Path("-") else file
    with _transfer(hidden=False) as bar, files.reading(source) as opened, open_store() as store:
        watched: Any = _Watched(opened, bar.shower("Reading"))
        done = StoreAdmin(store).import_session(watched, session, conversation, _warn, bar.shower("Storing"))
    if as_json:
        print_json({"id": done.handle.id, "messages": done.messages, "new": done.is_new})
        return
    count = counted(done.messages, "message")
    print_note(f"Imported {count} as:" if done.is_new else f"Nothing to add: found the {count} in:")
    print(printable(done.handle.id))


def _warn(text: str) -> None:
    print_error(f"warning: {text}")


class _Watched:
    def __init__(self, file: IO[bytes], show: files.Progress) -> None:
        self._file, self._show = file, show
        self._done, self._size = 0, os.fstat(file.fileno()).st_size

    def read(self, size: int) -> bytes:
        data = os.read(self._file.fileno(), size)  # A buffered read could sit out a signal, waiting for more.
        self._done += len(data)
        self._show(self._done, self._size)
        return data


class _Bar:
    """Appears on a terminal once the work has lasted a moment."""

    def __init__(self, *, hidden: bool) -> None:
        self._from = float("inf") if hidden or not sys.stderr.isatty() else time.monotonic() + _QUIET_SECONDS
        self._progress: Progress | None = None

    def shower(self, label: str) -> files.Progress:
        def show(done: int, total: int) -> None:
            if time.monotonic() >= self._from:
                progress = self._progress or self._start()
                progress.update(progress.task_ids[0], description=label, completed=done, total=total or None)

        return show

    def _start(self) -> "Progress":
        from rich.console import Console
        from rich.progress import Progress

        self._progress = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
        self._progress.add_task("", total=None)
        self._progress.start()
        return self._progress

    def stop(self) -> None:
        if self._progress:
            self._progress.stop()


@contextmanager
def _transfer(*, hidden: bool) -> Iterator[_Bar]:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that what is half made is removed.
    bar = _Bar(hidden=hidden)
    try:
        yield bar
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError) as error:
        raise InvalidArgument(f"{str(error.filename)!r}: {error.strerror}") from None
    finally:
        bar.stop()
