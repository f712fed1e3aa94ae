"""`memstore compact`, `fork`, `rewind`, `redact` and `delete`."""

import logging
import sys
import textwrap
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from memstore import Entry, IncompatibleData, InvalidArgument, MemStore, Session
from memstore._clients.base import settings_from
from memstore._logging import logger
from memstore.cli._common import (
    CHANGE,
    AsJson,
    SessionId,
    Yes,
    complete_session_id,
    confirm,
    existing,
    open_session,
    open_store,
)
from memstore.cli._history import entry_heading, message_text
from memstore.cli._output import Exit, counted, one_line, print_error, print_json, print_result
from memstore.cli._service import SummarizerOption
from memstore.summarizers._resolve import resolve_summarizer

app = typer.Typer()

Seq = Annotated[int, typer.Argument(min=0, metavar="SEQ", help="A message's number, as `show` gives it.")]

_NOT_DONE = {
    "failed": Exit.COMPACTION_FAILED,
    "busy": Exit.BUSY,
    "cancelled": Exit.BUSY,
    "deferred": Exit.BUSY,
}


@app.command(rich_help_panel=CHANGE)
def compact(
    id: SessionId,
    summarizer: SummarizerOption = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would be summarised.")] = False,
    as_json: AsJson = False,
) -> None:
    """Summarise all but a session's recent messages now, whatever its threshold or cooldown."""
    run_compaction(open_session(id), summarizer, as_json, dry_run=dry_run)


def run_compaction(
    session: Session, summarizer: str | None, as_json: bool, *, dry_run: bool = False, rebuild: bool = False
) -> NoReturn:
    logger.addHandler(logging.NullHandler())  # The outcome says it all, so Python need not print the log too.
    sys.path.append(str(Path.cwd()))  # As for a worker, module:object may be a file here.
    # A mistyped name is refused even when there is nothing to summarise.
    chosen = summarizer and resolve_summarizer(summarizer, settings_from({}))
    done = session.compact(chosen, dry_run=dry_run, rebuild=rebuild)
    code = _NOT_DONE.get(done.outcome)
    if as_json:
        print_json(done)
    elif code:
        print_error(one_line(f"the compaction {'failed' if done.error else 'did not happen'}: {done.reason}"))
    elif done:
        sizes = f"from {done.tokens_before:,} tokens to {done.tokens_after:,}"
        print(f"{'Rebuilt' if rebuild else 'Compacted'}: {done.reason}, {sizes}.")
    else:
        print(f"{'Dry run' if done.outcome == 'dry_run' else 'Nothing to do'}: {done.reason}.")
    raise typer.Exit(code or 0)


@app.command(rich_help_panel=CHANGE)
def fork(
    id: SessionId,
    new_id: Annotated[
        str | None, typer.Argument(metavar="NEW_ID", help="The copy's id.", show_default="a new one")
    ] = None,
    at: Annotated[
        int | None, typer.Option(min=0, metavar="SEQ", help="Copy only the messages before this.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Copy a session, and print the copy's id."""
    copy = open_session(id).fork(at, id=new_id)
    print_result(as_json, copy.id, id=copy.id, source=id, messages=copy.status().messages)


def _entry(session: Session, seq: int) -> Entry:
    for entry in session.history(start=seq, retracted=True):
        return entry
    count = counted(session.status().messages, "message")
    raise InvalidArgument(f"session {session.id!r} has {count}, counted from 0, so none is {seq}")


def _preview(entry: Entry) -> str:
    text = textwrap.shorten(message_text(entry.message)[:2000], 200, placeholder="...")
    return f"{one_line(entry_heading(entry))}\n    {text}\n"


@app.command(rich_help_panel=CHANGE)
def rewind(id: SessionId, seq: Seq, yes: Yes = False, as_json: AsJson = False) -> None:
    """Undo every message from SEQ on, with their summaries. `show --retracted` still has the messages."""
    session = open_session(id)
    details = _preview(_entry(session, seq))
    confirm(f"undo #{seq} to #{session.status().messages - 1} of {id!r}", yes=yes, details=details)
    undone = session.rewind(seq)
    print_result(as_json, f"Undid {counted(undone, 'message')}.", id=id, retracted=undone)


@app.command(rich_help_panel=CHANGE)
def redact(id: SessionId, seq: Seq, yes: Yes = False, as_json: AsJson = False) -> None:
    """Erase one message for good, with every summary that may quote it."""
    session = open_session(id)
    details = _preview(_entry(session, seq))
    confirm(f"erase #{seq} of {id!r}, and any summary made from it", yes=yes, details=details)
    session.redact(seq)
    print_result(
        as_json,
        f"Erased #{seq}. Forks, exports and later messages that quote it are as they were.",
        id=id,
        redacted=seq,
    )


def _described(store: MemStore, id: str) -> str:
    try:
        return f"{id!r} ({counted(existing(store, id).status().messages, 'message')})"
    except IncompatibleData:  # Deleting is one way to be rid of a damaged session.
        return f"{id!r} (unreadable)"


@app.command(rich_help_panel=CHANGE)
def delete(
    ids: Annotated[
        list[str],
        typer.Argument(metavar="ID", help="The sessions' ids.", autocompletion=complete_session_id),
    ],
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Erase whole sessions for good. If any id is unknown, none is erased."""
    store = open_store()
    described = {id: _described(store, id) for id in ids}
    confirm(f"erase {', '.join(described.values())}", yes=yes)
    for id, description in described.items():
        store.session(id).delete()
        print_result(as_json, f"Erased {description}.", id=id, deleted=True)
