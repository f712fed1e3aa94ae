"""`memstore sessions`, `status` and `info`."""

from collections.abc import Iterator
from dataclasses import asdict
from itertools import chain
from typing import Annotated, Any

import msgspec
import typer

from memstore import InvalidArgument, SessionInfo, Status
from memstore._admin.approvals import HeldCall
from memstore._admin.findings import memstore_command
from memstore._admin.overview import SessionLine
from memstore._admin.turns import HeldTurn
from memstore._internal import SessionAdmin, StoreAdmin
from memstore._messages.text import json_text
from memstore.cli._approvals import held_in_words
from memstore.cli._common import CHANGE, LOOK, AsJson, SessionId, open_session, open_store
from memstore.cli._output import counted, duration, moment, print_json, print_note, print_table
from memstore.cli._turns import turn_text

app = typer.Typer()

NO_SESSIONS = "There are no sessions yet. `memstore chat` or `memstore import` makes one."


@app.command(rich_help_panel=LOOK)
def sessions(
    limit: Annotated[int, typer.Option("--limit", "-n", min=1, help="At most this many.")] = 50,
    everything: Annotated[bool, typer.Option("--all", help="List every one.")] = False,
    as_json: AsJson = False,
) -> None:
    """List the sessions, the most recently written first."""
    lines = StoreAdmin(open_store()).session_lines(None if everything else limit + 1)
    shown = lines if everything else (line for _, line in zip(range(limit), lines, strict=False))
    if as_json:
        for line in shown:
            print_json(line)
    elif first := next(shown, None):
        heading = ("ID", "MESSAGES", "SUMMARIES", "TOKENS", "FILL", "STATE", "IDLE")
        print_table(chain([heading], map(_cells, chain([first], shown))), "<>>>><>")
    else:
        print_note(NO_SESSIONS)
    if next(lines, None):
        print_note(f"There are more than these {limit:,}; --all lists every one.")


def _cells(line: SessionLine) -> tuple[str, ...]:
    if line.idle_seconds is None:
        return line.id, "", "", "", "", line.state, ""
    figures = (f"{number:,}" for number in (line.messages, line.summaries, line.tokens))
    return line.id, *figures, f"{line.fill:.0%}", line.state, duration(line.idle_seconds)


@app.command(rich_help_panel=LOOK)
def status(id: SessionId, as_json: AsJson = False) -> None:
    """Show a session's figures, and why it is or is not being compacted."""
    session = open_session(id)
    figures, about, turn = session.status(), session.info(), SessionAdmin(session).held_turn()
    pins, reminder, held = session.pins(), session.reminder(), SessionAdmin(session).held_calls()
    boxes, dead = SessionAdmin(session).mailboxes()
    mail = sum(box.waiting + box.taken for box in boxes)
    if as_json:
        print_json(
            asdict(figures)
            | {"title": about.title, "meta": about.meta, "turn": turn, "held": held}
            | {"pins": pins, "reminder": reminder, "unacknowledged_mail": mail, "dead_letters": dead}
        )
        return
    rows = list(_rows(figures, about, turn, held))
    rows += [(f"Pin {name}", text) for name, text in pins.items()]
    if reminder:
        rows.append(("Reminder", reminder))
    if boxes or dead:
        rows.append(("Mail", f"{mail:,} unacknowledged, {counted(dead, 'dead letter')}"))
    print_table(rows, "<<")


@app.command(rich_help_panel=CHANGE)
def info(
    id: SessionId,
    title: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Set the title. An empty one removes it.")
    ] = None,
    meta: Annotated[
        str | None, typer.Option(metavar="JSON", help="Replace the meta. null removes it.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show or set a session's title, and its meta: your own JSON, which no model sees."""
    changes: dict[str, Any] = {} if title is None else {"title": title}
    if meta is not None:
        try:
            changes["meta"] = msgspec.json.decode(meta)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise InvalidArgument(
                f"""--meta is not JSON ({error}); write it as in '{{"plan": "gold"}}'"""
            ) from None
    session = open_session(id)
    if changes:
        session.update(**changes)
    about = session.info()
    if as_json:
        print_json(about)
    else:
        print_table([("Session", id), *_about(about)], "<<")


def _about(about: SessionInfo) -> Iterator[tuple[str, str]]:
    if about.title:
        yield "Title", about.title
    if about.meta is not None:
        yield "Meta", json_text(about.meta)


def _rows(
    status: Status, about: SessionInfo, turn: HeldTurn | None, held: list[HeldCall]
) -> Iterator[tuple[str, str]]:
    policy = status.policy
    yield "Session", status.id + (f" (origin: {status.origin})" if status.origin else "")
    if status.owner is not None:
        yield "Owner", status.owner
    yield from _about(about)
    yield "Written", f"first {moment(status.created_at or 0)}, last {moment(status.updated_at or 0)}"
    yield "Log", f"{counted(status.messages, 'message')}, {counted(status.total_tokens, 'token')}"
    if status.archived:
        yield "Archive", f"{counted(status.archived, 'message')} only there"
    if status.encryption != "none":
        yield (
            "Encryption",
            "sealed" if status.encryption == "sealed" else "partly; `memstore rekey` seals the rest",
        )
    covered = f", covering the first {status.summarized:,}" if status.summaries else ""
    yield "Summaries", f"{status.summaries:,}{covered}"
    size = (
        f"{status.tokens:,} of {policy.context_tokens:,} tokens ({status.tokens / policy.context_tokens:.0%})"
    )
    yield (
        "Size",
        size + (f"; real usage has raised the estimates {status.scale:g} times" * (status.scale > 1)),
    )
    if status.cache_share is not None:
        yield "Cache", f"{status.cache_share:.0%} of its replies' input was read from the prompt cache"
    for model, used in sorted(status.usage.items()):
        tokens = f"{used.input_tokens:,} tokens in, {used.output_tokens:,} out"
        cache = f"{used.cache_read_tokens:,} read from the cache, {used.cache_write_tokens:,} written to it"
        yield "Usage", f"{model}: {counted(used.requests, 'request')}, {tokens}, {cache}"
    yield "Now", status.reason
    yield "Turn", turn_text(turn) if turn else "free"
    if turn and turn.looks_hung:
        yield "", f"It looks hung; {memstore_command('end-turn', status.id)} ends it"
    for number, line in enumerate(held_in_words(status.id, held)):
        yield "" if number else "Calls", line
    if status.last_error:
        yield "Last error", f"{status.last_error.code}: {status.last_error.message}"
    counters = ("attempts", "compacted", "retries", "failures")
    yield "Compactions", ", ".join(f"{name} {getattr(status, name):,}" for name in counters)
    yield "Their cost", f"{status.summary_input_tokens:,} tokens in, {status.summary_output_tokens:,} out"
    usual = asdict(type(policy)())
    always = ("context_tokens", "compact_at_tokens", "keep_recent")
    shown = (
        f"{name}={value}" for name, value in asdict(policy).items() if name in always or value != usual[name]
    )
    yield "Policy", " ".join(shown)
