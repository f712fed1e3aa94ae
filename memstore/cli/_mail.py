"""`memstore mail`."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Annotated

import typer

from memstore import InvalidArgument, Mail, Session
from memstore._internal import MailboxLine, SessionAdmin
from memstore._messages.text import json_text
from memstore.cli._common import LOOK, AsJson, SessionId, Yes, confirm, open_session
from memstore.cli._output import (
    counted,
    moment,
    one_line,
    print_json,
    print_note,
    print_result,
    print_section,
    print_table,
)

app = typer.Typer()

_SENDING = "Sending"
_OPERATOR = "operator"


@app.command(rich_help_panel=LOOK)
def mail(
    id: SessionId,
    to: Annotated[
        str | None, typer.Option(metavar="AGENT", help="Whose mail to show, or whom to send to.")
    ] = None,
    dead: Annotated[
        bool, typer.Option("--dead", help="Show only dead letters: mail that was never acknowledged.")
    ] = False,
    clear: Annotated[bool, typer.Option("--clear", help="With --dead, erase them.")] = False,
    yes: Yes = False,
    as_json: AsJson = False,
    send: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Send this text.", rich_help_panel=_SENDING)
    ] = None,
    everyone: Annotated[
        bool, typer.Option("--all", help="Send to every agent.", rich_help_panel=_SENDING)
    ] = False,
    new: Annotated[
        bool, typer.Option("--new", help="Allow an agent that has no mailbox yet.", rich_help_panel=_SENDING)
    ] = False,
    sender: Annotated[
        str, typer.Option("--from", metavar="AGENT", help="The sender.", rich_help_panel=_SENDING)
    ] = _OPERATOR,
    kind: Annotated[
        str, typer.Option(metavar="KIND", help="The mail's kind, such as shutdown.", rich_help_panel=_SENDING)
    ] = "message",
) -> None:
    """Look at a session's mailboxes and dead letters without taking anything, or send a mail."""
    if send is None and (everyone or new or sender != _OPERATOR or kind != "message"):
        raise InvalidArgument("--all, --new, --from and --kind go with --send TEXT")
    if send is not None and (dead or everyone == (to is not None)):
        raise InvalidArgument("--send takes either --to AGENT or --all, and not --dead")
    if clear and (not dead or to is not None):
        raise InvalidArgument("--clear erases all of a session's dead letters, so give --dead, and not --to")
    session = open_session(id, sender)
    boxes, dead_count = SessionAdmin(session).mailboxes()
    if clear:
        letters = counted(dead_count, "dead letter")
        confirm(f"erase {letters} of {id!r}", yes=yes or not dead_count)
        SessionAdmin(session).clear_dead_letters()
        print_result(as_json, f"Erased {letters}.", id=id, erased=dead_count)
        return
    agents = [box.agent for box in boxes]
    if to is not None and to not in agents and not new:
        known = ", ".join(map(repr, agents[:10])) + ", ..." * (len(agents) > 10)
        fix = "" if send is None else "; add --new to send all the same"
        others = f"which has them for {known}" if agents else "and nor has any other agent"
        raise InvalidArgument(f"{to!r} has no mailbox in session {id!r}, {others}{fix}")
    if send is not None:
        _send(session, agents, to, send, kind, as_json)
        return

    boxes = [box for box in boxes if to in (None, box.agent) and not dead]
    if boxes and not as_json:
        rows = [
            (b.agent, f"{b.waiting:,}", f"{b.taken:,}", "" if b.joined else "has never read its mail")
            for b in boxes
        ]
        print_table([("AGENT", "WAITING", "TAKEN", ""), *rows], "<>><")
        print(f"{counted(dead_count, 'dead letter')} in the session.\n")
    found = None
    for state, found in _every_mail(session, boxes, to):
        _print_mail(state, found, as_json)
    if found is None and not as_json:
        print_note("There are no dead letters." if dead else "No mail is waiting.")


def _every_mail(session: Session, boxes: list[MailboxLine], to: str | None) -> Iterator[tuple[str, Mail]]:
    read = SessionAdmin(session).stored_mail
    for box in boxes:
        if box.waiting or box.taken:
            yield from (("taken" if found.tries else "waiting", found) for found in read(agent=box.agent))
    if boxes:
        yield from (
            ("shutdown", found) for found in read(stream="shutdowns") if not to or found.to in ("", to)
        )
    yield from (("dead", found) for found in read(stream="dead") if to in (None, found.to))


def _print_mail(state: str, found: Mail, as_json: bool) -> None:
    if as_json:
        print_json(asdict(found) | {"state": state})
        return
    about = [state]
    about += [f"handed out {counted(found.tries, 'time')}"] * bool(found.tries)
    about += [f"kind {found.kind}"] * (found.kind not in ("message", state))
    route = f"{found.sender} to {found.to or 'everyone'}"
    print_section(f"{found.id}  {moment(found.at)}  {route}  [{', '.join(about)}]", json_text(found.body))


def _send(session: Session, agents: list[str], to: str | None, body: str, kind: str, as_json: bool) -> None:
    recipients = [agent for agent in agents if agent != session.agent] if to is None else [to]
    if not recipients:
        raise InvalidArgument(f"no other agent has a mailbox in session {session.id!r}; use --to AGENT --new")
    box = session.mailbox
    mail_id = box.broadcast(body, kind=kind) if to is None else box.send(to, body, kind=kind)
    if session.agent not in agents:
        SessionAdmin(session).leave()
    if as_json:
        print_json({"id": mail_id, "to": recipients})
    else:
        print(one_line(f"Sent {mail_id} to {', '.join(recipients)}."))
