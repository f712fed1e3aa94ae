"""`memstore tail`."""

import os
import select
import sys
import threading
from collections.abc import Iterator
from typing import Annotated

import typer

from memstore import Event, Session, SessionNotFound
from memstore._admin.findings import memstore_command
from memstore._internal import SessionAdmin
from memstore._messages.blocks import calls_in
from memstore.cli._approvals import STAGES, print_call
from memstore.cli._common import LOOK, AsJson, SessionId, open_session
from memstore.cli._history import held_by_seq, print_entry
from memstore.cli._output import Exit, counted, print_json, print_section

app = typer.Typer()


@app.command(rich_help_panel=LOOK)
def tail(
    id: SessionId,
    limit: Annotated[int, typer.Option("--limit", "-n", min=0, help="How many to start with.")] = 10,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Print new ones until Ctrl-C.")] = False,
    as_json: AsJson = False,
) -> None:
    """Print a session's last messages, and with -f all that happens to it from then on."""
    session = open_session(id)
    last = SessionAdmin(session).span_of_last(limit)
    events = session.watch(after=last.stop - 1) if follow else None  # First, so that no undo is missed.
    held = held_by_seq(session)
    for entry in session.history(start=last.start, before=last.stop):
        print_entry(entry, held, as_json)
    if events:
        _follow(session, events, last.start, as_json)


def _follow(session: Session, events: Iterator[Event], start: int, as_json: bool) -> None:
    sys.stdout.flush()
    threading.Thread(target=_exit_with_the_reader, name="memstore-tail", daemon=True).start()
    for event in events:
        if event.entry:
            print_entry(event.entry, held_by_seq(session) if calls_in(event.entry.message) else {}, as_json)
        else:
            _print_change(session.id, event, start, as_json)
        sys.stdout.flush()
    raise SessionNotFound(f"session {session.id!r} has been deleted or has expired")


def _print_change(session_id: str, event: Event, first_shown: int, as_json: bool) -> None:
    """Live text is passed over, since the whole reply comes as an entry."""
    fields: dict[str, object]
    if event.start is not None and event.end is not None:
        is_undo, end = event.kind == "retracted", event.end
        if (start := max(event.start, first_shown) if is_undo else event.start) >= end:
            return
        span = f"#{start} was" if start == end - 1 else f"#{start} to #{end - 1} were"
        fields, said = {"start": start, "end": end}, f"{span} {'undone' if is_undo else 'redacted'}"
    elif summary := event.summary:
        fields = {"summary": summary}
        said = f"a summary of {counted(summary.tokens, 'token')} now stands in for #0 to #{summary.end - 1}"
    elif event.calls is not None:
        fields, said = {"calls": event.calls}, f"{counted(len(event.calls), 'call')} {STAGES['waiting']}"
    elif event.kind == "reset":
        fields = {}
        said = f"what is above may no longer hold; {memstore_command('show', session_id)} prints the history"
    else:
        return
    if as_json:
        print_json({"event": event.kind, **fields})
        return
    print_section(f"-- {said}")
    for call in event.calls or ():
        print_call(f"-- {call['id']}", call["name"], call.get("input"))


def _exit_with_the_reader() -> None:
    """So that `tail -f | head` ends with no further message. Nothing is left to flush or to release."""
    output = select.poll()
    output.register(sys.stdout, 0)
    if any(event & (select.POLLERR | select.POLLHUP) for _, event in output.poll()):
        os._exit(Exit.PIPE_CLOSED)
