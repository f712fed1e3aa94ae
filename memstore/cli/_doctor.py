"""`memstore doctor`."""

import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from memstore import IncompatibleData, InvalidArgument, MemStore, MemStoreError, Unavailable
from memstore._admin.check_server import judge_workers
from memstore._admin.findings import Finding
from memstore._clients.base import settings_from
from memstore._internal import SessionAdmin, StoreAdmin
from memstore.cli._common import WATCH, AsJson, complete_session_id, not_found
from memstore.cli._output import Exit, counted, one_line, print_json
from memstore.summarizers._resolve import resolve_summarizer

if TYPE_CHECKING:
    from memstore._settings import Settings

app = typer.Typer()

_MOST_OF_A_KIND = 20
_COLOURS = {"ok": "green", "warning": "yellow", "problem": "red"}


@app.command(rich_help_panel=WATCH)
def doctor(
    ids: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="ID",
            help="The sessions to check.",
            show_default="all",
            autocompletion=complete_session_id,
        ),
    ] = None,
    quick: Annotated[bool, typer.Option("--quick", help="Do not read every session.")] = False,
    strict: Annotated[bool, typer.Option("--strict", help="Exit with 7 on warnings too.")] = False,
    as_json: AsJson = False,
) -> None:
    """Check the server, workers, credentials and stored sessions, and say how to fix what is wrong."""
    counts: Counter[str] = Counter()
    kinds: Counter[str] = Counter()
    for finding in _findings(ids or [], quick):
        counts[finding.level] += 1
        kinds[finding.check] += 1
        if as_json:
            print_json({field.name: getattr(finding, field.name) for field in fields(Finding)})
        elif not finding.session or kinds[finding.check] <= _MOST_OF_A_KIND:
            _print_finding(finding)
        else:
            counts["unshown"] += 1
        sys.stdout.flush()
    if not as_json:
        unshown = f" {counts['unshown']:,} more of the same kinds are left out; --json has them."
        totals = f"{counted(counts['problem'], 'problem')}, {counted(counts['warning'], 'warning')}."
        print(f"\n{totals}{unshown if counts['unshown'] else ''}")
    if kinds["connection"]:
        raise typer.Exit(Exit.UNAVAILABLE)
    raise typer.Exit(Exit.FINDINGS if counts["problem"] or (strict and counts["warning"]) else 0)


def _print_finding(finding: Finding) -> None:
    about = f"session {finding.session!r}: " if finding.session else ""
    level = typer.style(f"{finding.level:8}", fg=_COLOURS[finding.level])
    typer.echo(f"{level} {finding.check:13} {one_line(about + finding.message)}")
    if finding.fix:
        typer.echo(f"{'':22} fix: {one_line(finding.fix)}")


def _findings(ids: list[str], quick: bool) -> Iterator[Finding]:
    try:
        settings = settings_from({})
    except InvalidArgument as error:
        yield Finding("problem", "settings", str(error), "correct it in the environment or in .env")
        return
    from memstore._settings import unknown_variables

    for name, fix in unknown_variables().items():
        yield Finding("warning", "settings", f"{name!r} is not a setting, so it does nothing", fix)
    try:
        store = MemStore(retry_for=0)
    except InvalidArgument as error:
        yield Finding("problem", "settings", str(error), "correct it in the environment or in .env")
    except Unavailable:
        said = "MEMSTORE_REDIS_URL is not set, and the local server is not running"
        yield Finding("problem", "connection", said, "run `memstore up`, or set MEMSTORE_REDIS_URL")
    else:
        yield from _of_the_store(store, ids, quick)
    yield from _credentials(settings)


def _of_the_store(store: MemStore, ids: list[str], quick: bool) -> Iterator[Finding]:
    admin = StoreAdmin(store)
    try:
        yield from admin.check_server()
        yield from admin.check_archive(thoroughly=not (ids or quick))
        try:
            yield from judge_workers(admin.overview())
        except IncompatibleData as error:
            fix = "another program uses the name of RQ's key; stop it, or choose another MEMSTORE_PREFIX"
            yield from admin.check_shared() or [
                Finding("problem", "key-types", str(error).partition(";")[0], fix)
            ]
        if ids or not quick:
            yield from _of_sessions(store, ids)
    except Unavailable as error:
        fix = (
            "check that the server is up, that MEMSTORE_REDIS_URL is right, and that its user may run scripts"
        )
        yield Finding("problem", "connection", str(error).partition("; ")[0], fix)


def _of_sessions(store: MemStore, ids: list[str]) -> Iterator[Finding]:
    checked = sound = 0
    for id in ids or StoreAdmin(store).stored_ids():
        findings = SessionAdmin(store.session(id)).check()
        if findings is not None:
            checked += 1
            sound += all(finding.level != "problem" and finding.check != "unchecked" for finding in findings)
            yield from findings
        elif ids:
            raise not_found(store, id)
    if sound or not checked:
        yield Finding(
            "ok", "sessions", f"{sound:,} of {checked:,} are sound" if checked else "there are none"
        )


def _credentials(settings: "Settings") -> Iterator[Finding]:
    """Making a client finds its credentials and sends nothing."""
    uses_claude = settings.summarizer.strip().lower() == "anthropic"
    try:
        resolve_summarizer("anthropic", settings)
    except MemStoreError as error:
        if uses_claude:
            fix = (
                "set ANTHROPIC_API_KEY for workers and the chat, or MEMSTORE_SUMMARIZER=extractive or openai"
            )
            yield Finding("warning", "credentials", str(error).partition(": set ")[0], fix)
        else:
            yield Finding("ok", "credentials", "none for Anthropic; `memstore chat` would need them")
    else:
        yield Finding("ok", "credentials", "found for Anthropic, and not tried")
    if not uses_claude:
        sys.path.append(str(Path.cwd()))
        try:
            resolve_summarizer(None, settings)
        except Exception as error:  # It runs the user's own code, whose errors may quote a secret.
            said = (
                str(error)
                if isinstance(error, MemStoreError)
                else f"loading it raised {type(error).__name__}"
            )
            yield Finding(
                "problem", "summarizer", said, "correct MEMSTORE_SUMMARIZER, or the code that it names"
            )
        else:
            yield Finding("ok", "summarizer", f"{settings.summarizer} can be loaded")
