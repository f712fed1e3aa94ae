"""`memstore pending`, `approve` and `deny`, and held calls in words."""

from collections.abc import Callable, Iterator
from typing import Annotated, Any

import typer

from memstore import InvalidArgument, Session
from memstore._admin.approvals import HeldCall
from memstore._admin.findings import memstore_command
from memstore._internal import SessionAdmin
from memstore.cli._common import CHANGE, LOOK, AsJson, SessionId, open_session
from memstore.cli._output import counted, exact_json, moment, print_json, print_note, print_section

app = typer.Typer()

CallId = Annotated[str, typer.Argument(metavar="CALL", help="The call's id, from `memstore pending`.")]

STAGES = {
    "waiting": "waiting for approval",
    "approved": "approved, not yet run",
    "denied": "denied, model not yet told",
    "started": "started, no result yet",
}
_CARRIES_ON = "until a process carries on, with `run` or `stream`"


def call_name(name: str) -> str:
    return exact_json(name)[1:-1]


def print_call(heading: str, name: str, input: Any) -> None:
    """All of it, since a person decides by what this shows."""
    print_section(heading, f"{call_name(name)} {exact_json(input)}")


def held_in_words(session_id: str, held: list[HeldCall]) -> Iterator[str]:
    """A line for each stage that any call is at."""
    for stage, words in STAGES.items():
        if names := [f"{call_name(call.name)} (#{call.seq})" for call in held if call.stage == stage]:
            listed = ", ".join(names[:5]) + ", ..." * (len(names) > 5)
            yield f"{len(names):,} {words}: {listed}"
    if any(call.waits for call in held):
        yield f"{memstore_command('pending', session_id)} shows what is to be decided"
    if any(call.stage in ("approved", "denied") for call in held):
        yield f"A decision has no effect {_CARRIES_ON}"


def _heading(call: HeldCall) -> str:
    return f"{call.id}  #{call.seq}  {moment(call.at)}" + f"  from {call.agent}" * bool(call.agent)


@app.command(rich_help_panel=LOOK)
def pending(id: SessionId, as_json: AsJson = False) -> None:
    """Print the tool calls that wait for approval, each with its whole input."""
    held = SessionAdmin(open_session(id)).held_calls()
    waiting = [call for call in held if call.waits]
    if as_json:
        for call in waiting:
            print_json(call)
        return
    for call in waiting:
        print_call(_heading(call), call.name, call.input)
    if waiting:
        approve, deny = (f"{memstore_command(name, id)[:-1]} CALL" for name in ("approve", "deny"))
        print_note(f"Decide with {approve}` or {deny} [REASON]`.")
    else:
        print_note("No call waits for approval.")
    for line in held_in_words(id, [call for call in held if not call.waits]):
        print_note(f"{line}.")


@app.command(rich_help_panel=CHANGE)
def approve(id: SessionId, call: CallId, as_json: AsJson = False) -> None:
    """Let a pending tool call run when the agent next continues. This cannot be taken back."""
    session = open_session(id)
    _decide(session, call, session.approve, "approved", f"It does not run {_CARRIES_ON}.", as_json)


@app.command(rich_help_panel=CHANGE)
def deny(
    id: SessionId,
    call: CallId,
    reason: Annotated[str, typer.Argument(metavar="REASON", help="The reason to give the model.")] = "",
    as_json: AsJson = False,
) -> None:
    """Refuse a pending tool call, so that it never runs. This cannot be taken back."""
    session, then = open_session(id), f"It will never run. The model is not told {_CARRIES_ON}."
    _decide(session, call, lambda call_id: session.deny(call_id, reason), "denied", then, as_json)


def _decide(
    session: Session, call_id: str, decide: Callable[[str], bool], decision: str, then: str, as_json: bool
) -> None:
    call = next((each for each in SessionAdmin(session).held_calls() if each.id == call_id), None)
    try:
        is_first = decide(call_id)
    except InvalidArgument:
        if call:
            raise
        raise InvalidArgument(
            f"session {session.id!r} has no call {call_id!r:.80} to decide; "
            f"{memstore_command('pending', session.id)} lists those that wait"
        ) from None
    left = session.status().pending
    if as_json:
        shown = call and {"name": call.name, "input": call.input, "seq": call.seq}
        about = {"decision": decision, "changed": is_first, "pending": left}
        print_json({"id": session.id, "call": {"id": call_id, **(shown or {})}, **about})
        return
    if call:
        print_call(_heading(call), call.name, call.input)
    print(f"{decision.capitalize()}. {then}" if is_first else f"Nothing to do: it was {decision} already.")
    if left:
        print(f"Still to be decided: {counted(left, 'call')}.")
