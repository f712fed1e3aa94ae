"""`memstore show`, `search` and `context`: a session's messages."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer

from memstore import Context, Entry, IncompatibleData, InvalidArgument, Session
from memstore._admin.approvals import HeldCall
from memstore._internal import SessionAdmin
from memstore._messages.blocks import blocks_of
from memstore._messages.text import block_text, json_text
from memstore._search.find import Found
from memstore._transcripts.markdown import time_text
from memstore.cli._approvals import STAGES, call_name
from memstore.cli._common import LOOK, AsJson, SessionId, open_session
from memstore.cli._output import counted, moment, print_json, print_note, print_section

app = typer.Typer()

_CUT_SHORT = {"interrupted": "interrupted", "failed": "cut short by an error"}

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


def held_by_seq(session: Session) -> dict[int, list[HeldCall]]:
    held: dict[int, list[HeldCall]] = {}
    with suppress(IncompatibleData):  # The log can be read without them, and `doctor` names the damage.
        for call in SessionAdmin(session).held_calls():
            held.setdefault(call.seq, []).append(call)
    return held


def unfinished(entry: Entry, held: Sequence[HeldCall]) -> list[str]:
    """In words: whether it was cut short, and how far each of its `held` calls has come."""
    ending = _CUT_SHORT.get(str((entry.reply or {}).get("stop_reason")))
    return [
        *([ending] if ending else []),
        *(f"{call_name(call.name)}: {STAGES[call.stage]}" for call in held),
    ]


def entry_heading(entry: Entry, held: Sequence[HeldCall] = ()) -> str:
    marks = ["retracted"] * entry.retracted + ["redacted"] * entry.redacted + unfinished(entry, held)
    heading = f"#{entry.seq}  {time_text(entry.when, None)}  {author(entry)}"
    return heading + "".join(f"  [{mark}]" for mark in marks)


def print_entry(entry: Entry, held: Mapping[int, list[HeldCall]], as_json: bool) -> None:
    calls = held.get(entry.seq, [])
    if as_json:
        print_json(asdict(entry) | {"held": calls} if calls else entry)
    else:
        print_section(entry_heading(entry, calls), message_text(entry.message))


@app.command(rich_help_panel=LOOK)
def show(
    id: SessionId,
    start: Annotated[
        int, typer.Option("--from", min=0, metavar="SEQ", help="Start at the message with this number.")
    ] = 0,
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
    entry, held = None, held_by_seq(session)
    for entry in session.history(start=start, retracted=retracted, limit=limit):
        print_entry(entry, held, as_json)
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
def search(
    id: SessionId,
    words: Annotated[list[str], typer.Argument(metavar="WORDS", help="What to look for.")],
    limit: Annotated[int, typer.Option("--limit", "-n", min=1, help="At most this many.")] = 10,
    as_json: AsJson = False,
) -> None:
    """Find messages in a session's whole history, best match first."""
    print_hits(SessionAdmin(open_session(id)).find(" ".join(words), limit), as_json)


def print_hits(hits: list[Found], as_json: bool, *, with_session: bool = False) -> None:
    for hit in hits:
        if as_json:
            fields = {"seq": hit.seq, "score": hit.score, "text": hit.passage.text, "matches": hit.matches}
            print_json(({"session_id": hit.session} if with_session else {}) | fields)
        else:
            place, near = f"{hit.session} " * with_session, "" if hit.matches else "  [near a match]"
            print_section(f"{place}#{hit.seq}  score {hit.score:.3g}  {hit.speaker}{near}", hit.passage.text)
    if not hits and not as_json:
        print_note("No message matches.")


@app.command(rich_help_panel=LOOK)
def context(
    id: SessionId,
    agent: Agent = None,
    system: SystemPrompt = None,
    tools: ToolsFile = None,
    recall: Annotated[
        str | None, typer.Option(metavar="WORDS", help="Add old messages that match these words.")
    ] = None,
    from_owner: Annotated[
        bool, typer.Option("--from-owner", help="Recall from all its owner's sessions.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Print what would be sent to the model now, and what was repaired to make it."""
    built = open_session(id, agent).context(
        system=system,
        tools=read_tools(tools),
        recall=recall,
        recall_from="owner" if from_owner else "session",
    )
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
