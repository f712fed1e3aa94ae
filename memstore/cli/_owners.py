"""`memstore owner`: what belongs to one user, tenant or project."""

from collections.abc import Iterator
from dataclasses import asdict, astuple
from itertools import chain, islice
from pathlib import Path
from typing import Annotated

import typer

from memstore import Conflict, InvalidArgument, Owner, Session, SessionInfo
from memstore._admin.findings import command
from memstore._internal import StoreAdmin
from memstore.cli._common import AsJson, SessionId, Yes, confirm, existing, open_store
from memstore.cli._history import print_hits
from memstore.cli._output import (
    counted,
    moment,
    print_json,
    print_note,
    print_result,
    print_section,
    print_table,
    printable,
)
from memstore.cli._pins import PinName, PinText, list_pins, remove_pin, set_pin
from memstore.cli._transfer import transfer

app = typer.Typer()
_group = typer.Typer(help="List, export or erase what belongs to one user, tenant or project.")
app.add_typer(_group, name="owner", rich_help_panel="Owners")

Name = Annotated[str, typer.Argument(metavar="NAME", help="The owner's name.")]

_MOST_COUNTED = 1_000


def _open(name: str) -> Owner:
    return open_store().owner(name)


@_group.command()
def sessions(
    name: Name,
    limit: Annotated[int, typer.Option("--limit", "-n", min=1, max=10**9, help="At most this many.")] = 50,
    before: Annotated[
        str | None,
        typer.Option(metavar="CURSOR", help="Continue from the cursor that the last page printed."),
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="List every one.")] = False,
    as_json: AsJson = False,
) -> None:
    """List an owner's sessions, the most recently written first."""
    found, cursor = _open(name).sessions(limit=None if everything else limit + 1, before=before), ""

    def page() -> Iterator[SessionInfo]:
        nonlocal cursor
        for info in islice(found, None if everything else limit):
            cursor = info.cursor
            yield info

    shown = page()
    if as_json:
        for info in shown:
            print_json(info)
    elif first := next(shown, None):
        rows = ((info.id, moment(info.updated_at), info.title) for info in chain([first], shown))
        print_table(chain([("ID", "WRITTEN", "TITLE")], rows), "<<<")
    else:
        print_note(f"{name!r} has no {'earlier ' * bool(before)}sessions.")
    if next(found, None):
        print_note(f"There are more; {command(f'--before={cursor}')} gives the next page.")


@_group.command()
def search(
    name: Name,
    words: Annotated[list[str], typer.Argument(metavar="WORDS", help="What to look for.")],
    limit: Annotated[int, typer.Option("--limit", "-n", min=1, help="At most this many.")] = 10,
    as_json: AsJson = False,
) -> None:
    """Find messages in all of an owner's sessions, best match first."""
    store = open_store()
    print_hits(
        StoreAdmin(store).find_for(store.owner(name), " ".join(words), limit), as_json, with_session=True
    )


@_group.command()
def usage(name: Name, as_json: AsJson = False) -> None:
    """Show an owner's requests and tokens, by model."""
    models = sorted(_open(name).usage().items())
    if as_json:
        for model, used in models:
            print_json({"model": model, **asdict(used)})
    elif models:
        heading = ("MODEL", "REQUESTS", "INPUT", "OUTPUT", "CACHE READ", "CACHE WRITE")
        rows = [(model, astuple(used)) for model, used in models]
        if len(rows) > 1:
            rows.append(("total", tuple(map(sum, zip(*(row for _, row in rows), strict=True)))))
        print_table([heading, *((label, *(f"{n:,}" for n in row)) for label, row in rows)], "<>>>>>")
    else:
        print_note(f"{name!r} has no recorded usage.")


@_group.command()
def memories(
    name: Name,
    path: Annotated[str | None, typer.Argument(metavar="PATH", help="Only this file's text.")] = None,
    as_json: AsJson = False,
) -> None:
    """Print the files that the model keeps for an owner with its memory tool."""
    files = _open(name).memories()
    if path is not None and path not in files:
        raise InvalidArgument(f"{name!r} has no memory file {path!r}; leave out PATH to see those that exist")
    for each in sorted(files) if path is None else [path]:
        if as_json:
            print_json({"path": each, "text": files[each]})
        elif path is None:
            print_section(each, files[each].removesuffix("\n"))
        else:
            print(printable(files[each].removesuffix("\n")))
    if not files and not as_json:
        print_note(f"{name!r} has no memory files.")


@_group.command()
def pins(name: Name, as_json: AsJson = False) -> None:
    """Print the pins that all of an owner's sessions have."""
    list_pins(_open(name), as_json)


@_group.command()
def pin(name: Name, pin: PinName, text: PinText, as_json: AsJson = False) -> None:
    """Keep a text word for word in the contexts of all of an owner's sessions."""
    set_pin(_open(name), pin, text, as_json)


@_group.command()
def unpin(name: Name, pin: PinName, as_json: AsJson = False) -> None:
    """Remove one of an owner's pins."""
    remove_pin(_open(name), pin, as_json)


@_group.command()
def adopt(name: Name, id: SessionId, as_json: AsJson = False) -> None:
    """Give a session that has no owner to this one, for good."""
    store = open_store()
    give(store.owner(name), existing(store, id))
    print_result(as_json, f"{id!r} belongs to {name!r}.", id=id, owner=name)


def give(owner: Owner, session: Session) -> None:
    """An operator may be told whose it is, which the library keeps from an owner."""
    if (other := session.status().owner) not in (None, owner.name):
        raise Conflict(
            f"session {session.id!r} belongs to {other!r} for good; "
            "to give away a copy, import one with --owner and a new --session"
        )
    owner.adopt(session.id)


@_group.command()
def export(
    name: Name,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The zip file to write.")],
    as_json: AsJson = False,
) -> None:
    """Write all of an owner's data to one zip file."""
    if output == Path("-"):
        raise InvalidArgument("a zip file cannot go to standard output; give -o a file")
    with transfer():
        count = _open(name).export(output)
    said = f"Wrote {counted(count, 'session')} of {name!r} to {output}."
    print_result(as_json, said, owner=name, path=str(output), sessions=count)


@_group.command()
def delete(name: Name, yes: Yes = False, as_json: AsJson = False) -> None:
    """Erase an owner's sessions, pins, memory files and usage for good. If it is stopped, run it again."""
    owner = _open(name)
    if not yes:
        count = sum(1 for _ in owner.sessions(limit=_MOST_COUNTED + 1))
        amount = f"over {_MOST_COUNTED:,} sessions" if count > _MOST_COUNTED else counted(count, "session")
        confirm(f"erase {name!r}, with {amount} and any pins, memory files and usage", yes=False)
    erased = owner.delete()
    print_result(as_json, f"Erased {name!r}, with {counted(erased, 'session')}.", owner=name, sessions=erased)
