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
            metavar="[ID]",
            help="The session.",
            show_default="the keys that all sessions share",
            autocompletion=complete_session_id,
        ),
    ] = None,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Mend what `doctor` says that this can. It lists the changes, and asks first."""
    store = open_store()
    admin = StoreAdmin(store)
    check: Callable[[], list[Finding]] = admin.check_shared if id is None else partial(_check, store, id)
    findings, mended = check(), 0
    for _ in range(_MOST_ROUNDS):
        if not (plan := [finding for finding in findings if isinstance(finding, Mendable)]):
            break
        details = "".join(one_line(f"{finding.message}; repair {finding.remedy}") + "\n" for finding in plan)
        confirm("make the repairs", yes=yes, details=details)
        for finding in plan if yes else check():  # The session may have changed while we asked.
            if isinstance(finding, Mendable) and finding in plan:
                admin.mend(finding)
                mended += 1
                said = f"Mended: {finding.message}. Repair {finding.remedy}."
                print_result(as_json, said, session=id, check=finding.check, message=finding.message)
        findings = check()
    if left := [finding for finding in findings if finding.level == "problem"]:
        print_error(one_line(f"a problem is left: {left[0].message}; {left[0].fix}"))
        raise typer.Exit(Exit.FINDINGS)
    if not mended and not as_json:
        print_note("There is nothing to repair.")


def _check(store: MemStore, id: str) -> list[Finding]:
    if (findings := SessionAdmin(store.session(id)).check()) is None:
        raise not_found(store, id)
    return findings
