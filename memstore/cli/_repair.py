"""`memstore repair`."""

from collections.abc import Callable
from functools import partial
from typing import Annotated

import typer

from memstore import MemStore
from memstore._admin.findings import Finding, Mendable
from memstore._internal import SessionAdmin, StoreAdmin
from memstore.cli._common import WATCH, AsJson, Yes, complete_session_id, confirm, not_found, open_store
from memstore.cli._output import Exit, one_line, print_error, print_note, print_result

app = typer.Typer()

_MOST_ROUNDS = 4  # Mending one thing can bring the next into view.


@app.command(rich_help_panel=WATCH)
def repair(
    id: Annotated[
        str | None,
        typer.Argument(
            metavar="ID",
            help="The session.",
            show_default="the keys that all sessions share",
            autocompletion=complete_session_id,
        ),
    ] = None,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Fix the problems in stored data that `doctor` found. It lists the changes, and asks first."""
    store = open_store()
    admin = StoreAdmin(store)
    check: Callable[[], list[Finding]] = admin.check_shared if id is None else partial(_check, store, id)
    findings, tried = check(), list[Mendable]()
    for _ in range(_MOST_ROUNDS):
        if not (plan := [finding for finding in findings if isinstance(finding, Mendable)]):
            break
        if new := [finding for finding in plan if finding not in tried]:
            details = "".join(one_line(f"{each.message}; repair {each.remedy}") + "\n" for each in new)
            confirm("make the repairs", yes=yes, details=details)
            tried += new
        for finding in plan if yes else check():  # The session may have changed while we asked.
            if isinstance(finding, Mendable) and finding in plan:
                admin.mend(finding)
        findings = check()
    for done in (finding for finding in tried if finding not in findings):
        print_result(as_json, f"Mended: {done.message}.", session=id, check=done.check, message=done.message)
    if left := next((each for each in findings if each.level == "problem" or each in tried), None):
        fix = "see what else writes under memstore's prefix" if left in tried else left.fix
        print_error(one_line(f"a problem is left: {left.message}; {fix}"))
        raise typer.Exit(Exit.FINDINGS)
    if not tried and not as_json:
        print_note("There is nothing to repair.")


def _check(store: MemStore, id: str) -> list[Finding]:
    if (findings := SessionAdmin(store.session(id)).check()) is None:
        raise not_found(store, id)
    return findings
