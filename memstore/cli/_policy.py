"""`memstore policy`."""

from contextlib import suppress
from dataclasses import asdict, fields
from typing import Annotated, Any

import msgspec
import typer

from memstore import InvalidArgument, Policy
from memstore._internal import StoreAdmin
from memstore._policy import check_fields, chosen_fields
from memstore.cli._common import CHANGE, AsJson, SessionId, existing, open_store
from memstore.cli._output import print_json, print_table

app = typer.Typer()

_TYPES = {field.name: field.type for field in fields(Policy)}


@app.command(rich_help_panel=CHANGE)
def policy(
    id: SessionId,
    changes: Annotated[
        list[str] | None,
        typer.Argument(metavar="FIELD=VALUE", help="Such as keep_recent=4, enabled=false or ttl=none."),
    ] = None,
    reset: Annotated[
        bool, typer.Option("--reset", help="Start from the policy that a new session gets.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Show a session's policy, or change the fields that are named."""
    wanted = dict(map(_parsed, changes or ()))
    store = open_store()
    session = existing(store, id)
    if reset:
        wanted = chosen_fields(StoreAdmin(store).settings.default_policy()) | wanted
    if wanted:
        session.configure(**wanted)
    stored = session.status().policy
    if as_json:
        print_json(asdict(stored))
        return
    derived = {name for name, value in chosen_fields(stored).items() if value != getattr(stored, name)}
    rows = (
        (name, str(value).lower(), "follows context_tokens" * (name in derived))
        for name, value in asdict(stored).items()
    )
    print_table(rows, "<><")


def _parsed(change: str) -> tuple[str, Any]:
    name, equals, text = change.partition("=")
    if not equals:
        raise InvalidArgument(f"{change!r} has no value; write FIELD=VALUE, such as keep_recent=4")
    name, text = name.strip().replace("-", "_"), text.strip().lower()
    value: Any = text
    if name in _TYPES:
        with suppress(msgspec.ValidationError):  # The policy's own check says what the field takes.
            value = msgspec.convert(None if text in ("none", "null") else text, _TYPES[name], strict=False)
    check_fields({name: value})
    return name, value
