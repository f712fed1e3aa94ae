"""`memstore export` and `import`."""

import os
import sys
from pathlib import Path
from typing import IO, Annotated, Any

import typer

from memstore import InvalidArgument, MemStore, Owner, Session, SessionNotFound
from memstore._internal import SessionAdmin, StoreAdmin
from memstore._transcripts import files
from memstore._types import File, Form
from memstore.cli._common import AsJson, SessionId, existing, open_store
from memstore.cli._output import counted, print_error, print_json, print_note, printable
from memstore.cli._owners import give
from memstore.cli._transfer import transfer

app = typer.Typer()

_PANEL = "Move transcripts"


@app.command(rich_help_panel=_PANEL)
def export(
    id: SessionId,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The file to write.", show_default="standard output")
    ] = None,
    messages: Annotated[bool, typer.Option("--messages", help="Only the messages, one a line.")] = False,
    markdown: Annotated[
        bool, typer.Option("--markdown", help="A Markdown page for people, which cannot be imported.")
    ] = False,
    salvage: Annotated[
        bool,
        typer.Option("--salvage", help="If the session is damaged, write the messages that can be read."),
    ] = False,
) -> None:
    """Write a session as JSON lines, from which `import` restores it whole."""
    if messages and markdown:
        raise InvalidArgument("give --messages or --markdown, not both")
    if salvage and markdown:
        raise InvalidArgument("--salvage writes bare messages, so leave out --markdown")
    form: Form = "messages" if messages else "markdown" if markdown else "full"
    path = None if output == Path("-") else output
    with open_store() as store, transfer(hidden=path is None and sys.stdout.isatty()) as bar:
        file = path or sys.stdout.buffer
        if salvage:
            count = _salvage(store, id, file)
        else:
            count = SessionAdmin(existing(store, id)).export(file, form, bar.shower("Writing"))
        sys.stdout.flush()
    if path:
        print_note(f"Wrote {counted(count, 'message')} to {path}.")


def _salvage(store: MemStore, id: str, file: File) -> int:
    try:
        count, lost = SessionAdmin(store.session(id)).salvage(file)
    except SessionNotFound:
        raise SessionNotFound(
            f"no messages are stored under the id {id!r}; `memstore doctor` names the damaged sessions"
        ) from None
    if lost:
        _warn(f"left out {counted(lost, 'entry', 'entries')} that could not be read")
    return count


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
    owner: Annotated[str | None, typer.Option(metavar="NAME", help="Give the session to this owner.")] = None,
    as_json: AsJson = False,
) -> None:
    """Make a session from an export, a list of messages, or a Claude Code or Codex transcript.

    The messages may be Anthropic's, OpenAI's, ShareGPT's, LangChain's or Pydantic AI's. Prints the
    session's id, and warns of anything left out. A failed import leaves nothing behind, and a repeated
    one changes nothing.
    """
    source = sys.stdin.buffer if file == Path("-") else file
    with transfer() as bar, files.reading(source) as opened, open_store() as store:
        receiver = None if owner is None else store.owner(owner)
        watched: Any = _Watched(opened, bar.shower("Reading"))
        done = StoreAdmin(store).import_session(watched, session, conversation, _warn, bar.shower("Storing"))
        if receiver:
            _hand_over(receiver, store.session(done.handle.id), done.is_new)
    if as_json:
        print_json({"id": done.handle.id, "messages": done.messages, "new": done.is_new})
        return
    count = counted(done.messages, "message")
    print_note(f"Imported {count} as:" if done.is_new else f"Nothing to add: found the {count} in:")
    print(printable(done.handle.id))


def _hand_over(owner: Owner, session: Session, is_new: bool) -> None:
    """An owner's erasure would miss a session that was left with no owner."""
    try:
        give(owner, session)
    except BaseException:
        if is_new:
            session.delete()
        raise


def _warn(text: str) -> None:
    print_error(f"warning: {text}")


class _Watched:
    def __init__(self, file: IO[bytes], show: files.Progress) -> None:
        self._file, self._show, self.name = file, show, file.name
        self._done, self._size = 0, os.fstat(file.fileno()).st_size

    def read(self, size: int) -> bytes:
        data = os.read(self._file.fileno(), size)  # A buffered read could sit out a signal, waiting for more.
        self._done += len(data)
        self._show(self._done, self._size)
        return data
