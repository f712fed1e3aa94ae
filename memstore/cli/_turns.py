"""`memstore interrupt` and `end-turn`, and a held turn in words."""

import typer

from memstore._admin.findings import memstore_command
from memstore._admin.turns import HeldTurn
from memstore._internal import SessionAdmin
from memstore.cli._common import CHANGE, AsJson, SessionId, Yes, confirm, open_session
from memstore.cli._output import duration, one_line, print_result

app = typer.Typer()


def turn_text(turn: HeldTurn) -> str:
    age = "" if turn.seconds is None else f" for {duration(turn.seconds)}"
    quiet = f", and silent for {duration(turn.quiet_seconds)}" * turn.looks_hung
    return f"held by {turn.holder}{age}{quiet}" + f"; waiting for {turn.waits_for}" * bool(turn.open_calls)


@app.command(rich_help_panel=CHANGE)
def interrupt(id: SessionId, as_json: AsJson = False) -> None:
    """Stop the reply that is being written, in any process. Its text so far is kept."""
    asked = open_session(id).interrupt()
    said = (
        "Asked the turn's holder to stop. Tools that are running finish first. "
        f"If the turn stays held, {memstore_command('end-turn', id)} takes it away."
    )
    print_result(as_json, said if asked else "Nothing to do: the turn is free.", id=id, asked=asked)


@app.command(rich_help_panel=CHANGE)
def end_turn(id: SessionId, yes: Yes = False, as_json: AsJson = False) -> None:
    """End the turn of a process that has hung. The messages that it stored are kept."""
    session = open_session(id)
    admin, ended = SessionAdmin(session), False
    if turn := admin.held_turn():
        confirm(
            f"end the turn of {id!r}", yes=yes, details=one_line(f"The turn is {turn_text(turn)}.") + "\n"
        )
        now = admin.held_turn()  # Another may have begun while we asked.
        ended = now is not None and now.id == turn.id and session.end_turn()
    if ended and turn:
        said = f"Ended the turn of {turn.holder}. Its writes are now refused, but its tools are not stopped."
    else:
        said = "Nothing to do: " + ("that turn has ended by itself." if turn else "the turn is free.")
    print_result(as_json, said, id=id, ended=ended)
