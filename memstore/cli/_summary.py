"""`memstore summary`."""

import io
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from memstore import Conflict, InvalidArgument, Summary
from memstore._internal import SessionAdmin
from memstore.cli._changes import run_compaction
from memstore.cli._common import CHANGE, AsJson, SessionId, open_session
from memstore.cli._output import counted, print_json, print_note, printable
from memstore.cli._service import SummarizerOption
from memstore.cli._transfer import transfer

app = typer.Typer()


@app.command(rich_help_panel=CHANGE)
def summary(
    id: SessionId,
    text: Annotated[
        str | None, typer.Option("--set", metavar="TEXT", help="Replace the summary with this text.")
    ] = None,
    file: Annotated[
        Path | None,
        typer.Option("--file", metavar="FILE", help="Replace it from a file, or - for standard input."),
    ] = None,
    edit: Annotated[bool, typer.Option("--edit", help="Correct it in $VISUAL or $EDITOR.")] = False,
    rebuild: Annotated[bool, typer.Option("--rebuild", help="Summarise the whole history again.")] = False,
    clear_identifiers: Annotated[
        bool,
        typer.Option("--clear-identifiers", help="Drop the list of ids, paths and numbers sent with it."),
    ] = False,
    summarizer: SummarizerOption = None,
    as_json: AsJson = False,
) -> None:
    """Print the summary that the model gets, correct it, or have it made again."""
    if sum((text is not None, file is not None, edit, rebuild)) > 1:
        raise InvalidArgument("give only one of --set, --file, --edit and --rebuild")
    if summarizer and not rebuild:
        raise InvalidArgument("--summarizer goes with --rebuild")
    if clear_identifiers and rebuild:
        raise InvalidArgument("--rebuild collects the identifiers anew; use --clear-identifiers after it")
    session = open_session(id)
    if rebuild:
        run_compaction(session, summarizer, as_json, rebuild=True)
    current = SessionAdmin(session).newest_summary()
    if text is None and file is None and not edit and not clear_identifiers:
        _show(current, as_json)
        return
    if current is None:
        raise InvalidArgument(f"session {id!r} has no summary to correct; `memstore compact` makes one")
    if text is None:
        text = _read(file) if file else _edited(current) if edit else current.text
    is_new = text.strip() != current.text.strip() or bool(clear_identifiers and current.identifiers)
    stored, identifiers = current, () if clear_identifiers else None
    try:
        if is_new:
            stored = session.set_summary(text.strip(), replacing=current, identifiers=identifiers)
    except Conflict:
        if not edit:
            raise
        print(printable(text))
        raise Conflict(
            "the summary changed while you edited it, so your text, above, was not stored; edit again"
        ) from None
    if as_json:
        print_json(stored)
    else:
        print(f"Replaced the summary. {_about(stored)}" if is_new else "Nothing to do: the text is the same.")
        _note_identifiers(stored)


def _note_identifiers(found: Summary) -> None:
    if found.identifiers:
        listed = ", ".join(found.identifiers)
        print_note(f"The model also gets these identifiers, which --clear-identifiers drops: {listed}")


def _about(found: Summary) -> str:
    return f"It stands in for #0 to #{found.end - 1}, in {counted(found.tokens, 'token')}."


def _show(found: Summary | None, as_json: bool) -> None:
    """Only the text goes to standard output, so that `--file` can take it back."""
    if found is None:
        print_note("There is no summary yet.")
    elif as_json:
        print_json(found)
    else:
        if not sys.stdout.isatty() and isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")  # As it is read, whatever the locale.
        print(printable(found.text))
        print_note(_about(found))
        _note_identifiers(found)


def _read(path: Path) -> str:
    is_stdin = path == Path("-")
    try:
        with (
            transfer(),
            open(
                sys.stdin.fileno() if is_stdin else path, encoding="utf-8-sig", closefd=not is_stdin
            ) as file,
        ):
            text = file.read()
    except UnicodeDecodeError:
        text = None
    if text is None or "\0" in text:
        raise InvalidArgument(
            f"{'standard input' if is_stdin else repr(str(path))} is not text in UTF-8; save it as that"
        )
    return text


def _edited(current: Summary) -> str:
    if not sys.stdin.isatty():
        raise InvalidArgument("there is no terminal for an editor; use --set TEXT or --file FILE")
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
    with tempfile.TemporaryDirectory(prefix="memstore-") as folder:
        path = Path(folder, "summary.md")
        path.write_text(current.text + "\n", "utf-8")
        # As for git, the variable is a shell command, which may have arguments.
        if code := subprocess.run(f"{editor} {shlex.quote(str(path))}", shell=True, check=False).returncode:
            raise InvalidArgument(
                f"the editor {editor!r} ended with {code}, so nothing was changed; $EDITOR names another"
            )
        return _read(path)
