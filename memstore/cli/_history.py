"""`memstore show`, `tail`, `search` and `context`: a session's messages."""

import select
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer

from memstore import Context, Entry, InvalidArgument, Session
from memstore._admin.follow import Change
from memstore._internal import SessionAdmin
from memstore._messages.blocks import blocks_of
from memstore._messages.text import block_text, json_text
from memstore._transcripts.markdown import time_text
from memstore.cli._common import LOOK, AsJson, SessionId, open_session
from memstore.cli._output import counted, moment, print_json, print_note, print_section

app = typer.Typer()

_POLL_MS = 200

Agent = Annotated[str | None, typer.Option(metavar="NAME", help="The context as this agent would get it.")]
SystemPrompt = Annotated[str | None, typer.Option(metavar="TEXT", help="The agent's system prompt.")]
ToolsFile = Annotated[
    Path | None, typer.Option(exists=True, dir_okay=False, help="The agent's tools, as a JSON list.")
]


def message_text(message: Mapping[str, Any]) -> str:
    return "\n".join(block_text(block) or f"[{block.get('type')}]" for block in blocks_of(message))


def author(entry: Entry) -> str:
    if entry.mail:
        return f"mail from {entry.mail.get('sender')} to {entry.mail.get('to')}"
    return str(entry.message.get("role")) + (f" ({name})" if (name := entry.speaker or entry.agent) else "")


def entry_heading(entry: Entry) -> str:
    marks = "  [retracted]" * entry.retracted + "  [redacted]" * entry.redacted
    return f"#{entry.seq}  {time_text(entry.when, None)}  {author(entry)}{marks}"


def _print_entry(entry: Entry, as_json: bool) -> None:
    if as_json:
        print_json(entry)
    else:
        print_section(entry_heading(entry), message_text(entry.message))


@app.command(rich_help_panel=LOOK)
def show(
    id: SessionId,
    start: Annotated[int, typer.Option("--from", min=0, metavar="SEQ", help="Start at this message.")] = 0,
    limit: Annotated[
        int | None, typer.Option("--limit", "-n", min=1, max=2**40 - 1, help="At most this many.")
    ] = None,
    retracted: Annotated[bool, typer.Option("--retracted", help="Include undone messages.")] = False,
    summaries: Annotated[bool, typer.Option("--summaries", help="Show the summaries instead.")] = False,
    as_json: AsJson = False,
) -> None:
    """Print a session's history, summarised messages included."""
    session = open_session(id)
    if summaries:
        _print_summaries(session, start, limit, as_json)
        return
    entry = None
    for entry in session.history(start=start, retracted=retracted, limit=limit):
        _print_entry(entry, as_json)
    if entry is None and not as_json:
        print_note("There are no messages to show.")


def _print_summaries(session: Session, start: int, limit: int | None, as_json: bool) -> None:
    summaries = [summary for summary in session.summaries() if summary.end > start][:limit]
    for summary in summaries:
        if as_json:
            print_json(summary)
        else:
            about = f"{moment(summary.at)}  {counted(summary.tokens, 'token')}  {summary.model or ''}"
            print_section(f"#{summary.start} to #{summary.end - 1}  {about}".rstrip(), summary.text)
    if not summaries and not as_json:
        print_note("There are no summaries to show.")


@app.command(rich_help_panel=LOOK)
def tail(
    id: SessionId,
    limit: Annotated[int, typer.Option("--limit", "-n", min=0, help="How many to start with.")] = 10,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Print new ones until Ctrl-C.")] = False,
    as_json: AsJson = False,
) -> None:
    """Print a session's last messages, and with -f those that follow."""
    for item in SessionAdmin(open_session(id)).tail(limit, _pause if follow else None):
        if isinstance(item, Change):
            _print_change(item, as_json)
        else:
            _print_entry(item, as_json)


def _print_change(change: Change, as_json: bool) -> None:
    if as_json:
        print_json(change)
    elif change.end is None:
        print_section("-- a message was redacted")
    else:
        span = (
            f"#{change.start} was"
            if change.start == change.end - 1
            else f"#{change.start} to #{change.end - 1} were"
        )
        print_section(f"-- {span} undone")


def _pause() -> None:
    """Waits on the output, so that `tail -f | head` ends without another message having to come."""
    sys.stdout.flush()
    output = select.poll()
    output.register(sys.stdout, 0)
    if any(event & (select.POLLERR | select.POLLHUP) for _, event in output.poll(_POLL_MS)):
        raise BrokenPipeError


@app.command(rich_help_panel=LOOK)
def search(
    id: SessionId,
    words: Annotated[list[str], typer.Argument(metavar="WORDS...", help="What to look for.")],
    limit: Annotated[int, typer.Option("--limit", "-n", min=1, help="At most this many.")] = 10,
    as_json: AsJson = False,
) -> None:
    """Find messages in a session's whole history, best match first."""
    hits = SessionAdmin(open_session(id)).find(" ".join(words), limit)
    for hit in hits:
        if as_json:
            print_json({"seq": hit.seq, "score": hit.score, "text": hit.passage.text, "matches": hit.matches})
        else:
            near = "" if hit.matches else "  [near a match]"
            print_section(f"#{hit.seq}  score {hit.score:.3g}  {hit.speaker}{near}", hit.passage.text)
    if not hits and not as_json:
        print_note("No message matches.")


@app.command(rich_help_panel=LOOK)
def context(
    id: SessionId,
    agent: Agent = None,
    system: SystemPrompt = None,
    tools: ToolsFile = None,
    recall: Annotated[str | None, typer.Option(metavar="WORDS", help="Add passages that match.")] = None,
    as_json: AsJson = False,
) -> None:
    """Print what would be sent to the model now, and what was repaired to make it."""
    built = open_session(id, agent).context(system=system, tools=read_tools(tools), recall=recall)
    if as_json:
        figures = {
            name: getattr(built, name) for name in ("tokens", "fill", "omitted", "last_seq", "repairs")
        }
        print_json({"request": dict(built), **figures})
    else:
        _print_context(built)


def read_tools(path: Path | None) -> list[dict[str, Any]] | None:
    try:
        return (
            None
            if path is None
            else msgspec.json.decode(path.read_text("utf-8-sig"), type=list[dict[str, Any]])
        )
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InvalidArgument(
            f"{str(path)!r} must hold a list of tools, as JSON in UTF-8 ({error})"
        ) from None


def _print_context(built: Context) -> None:
    if "tools" in built:
        print_section("tools", ", ".join(json_text(tool.get("name")) for tool in built["tools"]))
    if "system" in built:
        print_section("system", message_text({"content": built["system"]}))
    for message in built.messages:
        print_section(message["role"], message_text(message))
    size = f"{counted(len(built.messages), 'message')}, about {built.tokens:,} tokens"
    print(f"\n{size}: {built.fill:.0%} of the budget.")
    if built.omitted:
        print(f"{counted(built.omitted, 'message')} left out until compaction catches up.")
    repairs = (
        f"{f'#{repair.seq} ' * (repair.seq >= 0)}{repair.kind}: {repair.detail}" for repair in built.repairs
    )
    heading = (
        f"{counted(len(built.repairs), 'repair')}, none of them to the log:"
        if built.repairs
        else "No repairs."
    )
    print_section(heading, "\n".join(repairs))
