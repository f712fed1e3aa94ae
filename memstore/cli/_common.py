"""The arguments that commands share, and how they reach a session."""

import difflib
import re
import sys
from typing import Annotated

import typer

from memstore import InvalidArgument, MemStore, MemStoreError, Session, SessionNotFound
from memstore._clients.base import settings_from
from memstore._internal import StoreAdmin
from memstore._local import LocalServer
from memstore.cli._output import Exit, print_note, printable

LOOK, CHANGE, WATCH = "Look at sessions", "Change a session", "Watch the system"

# A shell puts a completion on the command line unquoted, so other ids are never offered.
_PLAIN_WORD = re.compile(r"\w[\w.:@+,/-]*")


def _recent_ids(store: MemStore) -> list[str]:
    return StoreAdmin(store).recent_ids(1000)


def complete_session_id(incomplete: str) -> list[str]:
    """It starts no server and reports no error, since it runs at the press of a key."""
    try:
        with MemStore(retry_for=0) as store:
            return [
                id for id in _recent_ids(store) if id.startswith(incomplete) and _PLAIN_WORD.fullmatch(id)
            ]
    except MemStoreError:
        return []


SessionId = Annotated[
    str, typer.Argument(metavar="ID", help="The session's id.", autocompletion=complete_session_id)
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, one object to a line.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]


def open_store() -> MemStore:
    """The Redis that is set, or else the local server, which is started if it is down."""
    settings = settings_from({})
    if not settings.redis_url and LocalServer(settings.data_dir).start():
        print_note("Started the local Redis; `memstore down` stops it.")
    return MemStore()


def not_found(store: MemStore, id: str) -> SessionNotFound:
    others = [other for other in _recent_ids(store) if other != id]  # An expired session may still be listed.
    close = difflib.get_close_matches(id, others, n=1, cutoff=0.75)
    hint = f"did you mean {close[0]!r}?" if close else "`memstore sessions` lists those that exist"
    return SessionNotFound(f"there is no session {id!r}; {hint}")


def existing(store: MemStore, id: str, agent: str | None = None) -> Session:
    try:
        return store.resume(id, agent=agent)
    except SessionNotFound:
        raise not_found(store, id) from None


def open_session(id: str, agent: str | None = None) -> Session:
    return existing(open_store(), id, agent)


def confirm(action: str, *, yes: bool, details: str = "") -> None:
    """Return only if the user agrees to `action`, which reads as an order: "erase ..."."""
    if yes:
        return
    if not sys.stdin.isatty():
        raise InvalidArgument(
            f"there is no terminal to ask on, so nothing was changed; add --yes to {action}"
        )
    question = f"{details}{action[0].upper()}{action[1:]}? This cannot be undone. [y/N] "
    print(printable(question), end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        print_note("Nothing was changed.")
        raise typer.Exit(Exit.ERROR)
