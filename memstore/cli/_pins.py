"""`memstore pins`, `pin` and `unpin`. `_owners.py` has the same for an owner."""

from typing import Annotated, Protocol

import typer

from memstore import InvalidArgument
from memstore.cli._common import CHANGE, LOOK, AsJson, SessionId, open_session
from memstore.cli._output import print_json, print_note, print_result, print_section

app = typer.Typer()

PinName = Annotated[str, typer.Argument(metavar="PIN", help="The pin's name.")]
PinText = Annotated[str, typer.Argument(metavar="TEXT", help="The text to include in every context.")]


class HasPins(Protocol):
    def pin(self, name: str, text: str) -> None: ...
    def unpin(self, name: str) -> bool: ...
    def pins(self) -> dict[str, str]: ...


def list_pins(holder: HasPins, as_json: bool) -> None:
    found = holder.pins()
    for name, text in found.items():
        if as_json:
            print_json({"name": name, "text": text})
        else:
            print_section(name, text)
    if not found and not as_json:
        print_note("There are no pins.")


def set_pin(holder: HasPins, name: str, text: str, as_json: bool) -> None:
    if not text.strip():
        raise InvalidArgument("the pin's text is blank; to remove a pin, use `unpin`")
    holder.pin(name, text)
    print_result(as_json, f"Pinned {name!r}.", name=name, text=text)


def remove_pin(holder: HasPins, name: str, as_json: bool) -> None:
    removed = holder.unpin(name)
    said = f"Removed the pin {name!r}." if removed else f"Nothing to do: there is no pin {name!r}."
    print_result(as_json, said, name=name, removed=removed)


@app.command(rich_help_panel=LOOK)
def pins(id: SessionId, as_json: AsJson = False) -> None:
    """Print a session's pins."""
    list_pins(open_session(id), as_json)


@app.command(rich_help_panel=CHANGE)
def pin(id: SessionId, name: PinName, text: PinText, as_json: AsJson = False) -> None:
    """Keep a text word for word in each of a session's contexts, in place of any pin of that name."""
    set_pin(open_session(id), name, text, as_json)


@app.command(rich_help_panel=CHANGE)
def unpin(id: SessionId, name: PinName, as_json: AsJson = False) -> None:
    """Remove one of a session's pins."""
    remove_pin(open_session(id), name, as_json)
