"""`memstore archive`, `keygen` and `rekey`."""

from collections import Counter

import typer

from memstore._internal import StoreAdmin
from memstore._storage.sealing import new_key
from memstore.cli._common import CHANGE, AsJson, SessionId, Yes, confirm, open_session, open_store
from memstore.cli._output import Exit, counted, one_line, print_error, print_result

app = typer.Typer()

_KEYS = "Encryption"


@app.command(rich_help_panel=CHANGE)
def archive(id: SessionId, as_json: AsJson = False) -> None:
    """Move all of a session's messages to the archive now. It can be used as before."""
    moved = open_session(id).archive()
    print_result(as_json, f"Moved {counted(moved, 'message')} to the archive.", id=id, archived=moved)


@app.command(rich_help_panel=_KEYS)
def keygen() -> None:
    """Print a new key for MEMSTORE_ENCRYPTION_KEYS. Keep a copy: without it, encrypted text is lost."""
    print(new_key())


@app.command(rich_help_panel=_KEYS)
def rekey(yes: Yes = False, as_json: AsJson = False) -> None:
    """Encrypt any plain text, and move everything to the first key. Agents can keep working."""
    admin, counts = StoreAdmin(open_store()), Counter[str]()
    each = admin.rekey()
    details = "Any process that lacks the first key will no longer open any session.\n"
    confirm("put everything under the first key", yes=yes, details=details)
    for done in each:
        counts[done.outcome] += 1
        if done.error:
            print_error(one_line(done.error if done.whose in done.error else f"{done.whose}: {done.error}"))
    figures = {name: counts[name] for name in ("sealed", "wrapped", "unchanged", "failed")}
    said = (
        "Sessions and owners: {sealed:,} sealed, {wrapped:,} moved to the first key, {unchanged:,} unchanged"
    )
    said += ", {failed:,} failed. Keep the other keys." if counts["failed"] else "."
    if counts["sealed"]:
        said += " Redis's files have the plain text until BGREWRITEAOF and BGSAVE, and old backups keep it."
    print_result(as_json, said.format(**figures), **figures)
    if counts["failed"]:
        raise typer.Exit(Exit.FINDINGS)
