"""Reads what a report shows. However long the session is, no more than the limits here is kept."""

from collections import deque
from dataclasses import dataclass
from datetime import UTC
from itertools import islice
from typing import Any, NamedTuple

from memstore import Context, ContextTooLarge, Entry, MemStore, Session, Status, Summary
from memstore._admin.approvals import HeldCall
from memstore._admin.timeline import Mark, Timeline, marks_of
from memstore._internal import SessionAdmin, cut_of
from memstore._transcripts.files import Progress
from memstore._transcripts.markdown import time_text
from memstore.cli._history import author, held_by_seq, message_text, unfinished

MOST_MESSAGES, MOST_SUMMARIES = 2_000, 100
MESSAGE_LENGTH, NOTE_LENGTH = 2_000, 20_000
"""Characters of each message, and of each summary, pin or reminder."""


class Excerpt(NamedTuple):
    text: str
    left_out: int
    """Characters."""


def excerpt(text: str, length: int) -> Excerpt:
    return Excerpt(text[:length], max(0, len(text) - length))


class Line(NamedTuple):
    """As much of an entry as the page shows."""

    seq: int
    role: str
    author: str
    when: str
    tokens: int
    marks: list[Mark]
    unfinished: list[str]
    excerpt: Excerpt


@dataclass(frozen=True, kw_only=True)
class Report:
    status: Status
    title: str
    agent: str | None
    timeline: Timeline
    listed: range
    """The seqs of `lines`."""
    lines: list[Line]
    summaries: list[tuple[int, Summary]]
    """Those made from any of `lines`, each with its number from 1."""
    pins: dict[str, str]
    owner_pins: dict[str, str]
    reminder: str | None
    context: Context | ContextTooLarge
    omitted: range
    """Where the messages lie that are neither in the summary nor in the context."""


def gather(
    store: MemStore,
    session: Session,
    start: int | None,
    system: str | None,
    tools: list[Any] | None,
    show: Progress,
) -> Report:
    admin = SessionAdmin(session)
    if start:
        session.entry(start)  # It refuses one that is past the end.
    context: Context | ContextTooLarge
    try:
        context = session.context(system=system, tools=tools)
    except ContextTooLarge as error:
        context = error
    status, snapshot = session.status(), admin.snapshot()
    listed, summaries = _choose(admin, status, start)

    overhead = snapshot.state.overhead if snapshot else 0
    timeline = Timeline(status.messages, admin.summaries(), status.policy.context_tokens, overhead)
    lines, held = [], held_by_seq(session)
    for entry in session.history(retracted=True, before=status.messages):
        timeline.add(entry)
        if entry.seq in listed:
            lines.append(_line(entry, held.get(entry.seq, [])))
        if entry.seq % 1000 == 0:
            show(entry.seq, status.messages)
    timeline.finish()
    cut = cut_of(context) if isinstance(context, Context) and context.omitted else 0
    return Report(
        status=status,
        title=session.info().title,
        agent=session.agent,
        timeline=timeline,
        listed=listed,
        lines=lines,
        summaries=summaries,
        pins=session.pins(),
        owner_pins={} if status.owner is None else store.owner(status.owner).pins(),
        reminder=session.reminder(),
        context=context,
        omitted=range(status.summarized, max(status.summarized, cut)),
    )


def _choose(
    admin: SessionAdmin, status: Status, start: int | None
) -> tuple[range, list[tuple[int, Summary]]]:
    """As many messages as both limits allow, from `start` or else up to the end, and their summaries."""
    first = max(0, status.messages - MOST_MESSAGES) if start is None else start
    stop = min(status.messages, first + MOST_MESSAGES)
    touching = (
        (number, summary)
        for number, (summary, _) in enumerate(islice(admin.summaries(), status.summaries), 1)
        if summary.end > first and summary.start < stop
    )
    if start is None:
        kept = list(deque(touching, MOST_SUMMARIES))
        return range(max(first, kept[0][1].start) if kept else first, stop), kept
    kept = list(islice(touching, MOST_SUMMARIES))
    return range(first, min(stop, kept[-1][1].end) if next(touching, None) else stop), kept


def _line(entry: Entry, held: list[HeldCall]) -> Line:
    return Line(
        entry.seq,
        str(entry.message.get("role")),
        author(entry),
        time_text(entry.when, UTC),
        entry.tokens,
        marks_of(entry),
        unfinished(entry, held),
        excerpt(message_text(entry.message), MESSAGE_LENGTH),
    )
