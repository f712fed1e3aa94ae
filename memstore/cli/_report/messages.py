"""The parts of a report that quote the conversation: the summaries, and the next context."""

from collections.abc import Iterator
from datetime import UTC, datetime
from xml.etree.ElementTree import Element

from memstore import Context, Repair, Summary
from memstore._transcripts.markdown import time_text
from memstore.cli._history import message_text
from memstore.cli._output import counted
from memstore.cli._report.gather import (
    MESSAGE_LENGTH,
    MOST_MESSAGES,
    NOTE_LENGTH,
    Excerpt,
    Line,
    Report,
    excerpt,
)
from memstore.cli._report.markup import Child, command, span, tag

MOST_REPAIRS = 200
_UNFOLDED = 500  # Characters of a message that show without a click.


def utc(at: float) -> str:
    return time_text(datetime.fromtimestamp(at, UTC), UTC)


def link(report: Report, seq: int) -> Child:
    return tag("a", f"#{seq}", href=f"#message-{seq}") if seq in report.listed else f"#{seq}"


def _text(quoted: Excerpt, whole: Element, *, folds: bool = False) -> Child:
    """`whole` is the command that prints all of it."""
    text, left_out = quoted
    note = tag("p.note", f"{counted(left_out, 'more character')}: ", whole) if left_out else None
    if not folds or len(text) < 1.5 * _UNFOLDED:
        return tag("div.text", text, dir="auto"), note
    cut = text.rfind(" ", _UNFOLDED // 2, _UNFOLDED) + 1 or _UNFOLDED
    rest = tag("details", tag("summary", "The rest"), tag("div.text", text[cut:], dir="auto"), note)
    return tag("div.text", text[:cut], dir="auto"), rest


def _card(role: str, heading: Child, body: Child, **attributes: str) -> Element:
    kind = "reply" if role == "assistant" else "prompt"
    return tag(f"article.{kind}", tag("header", heading), body, **attributes)


def _line(report: Report, line: Line, sent: set[int | None]) -> Element:
    badges = [tag("b.marked", mark) for mark in line.marks]
    badges += [tag("b.omitted", words) for words in line.unfinished]
    if line.seq < report.omitted.stop and line.seq in sent:
        badges.append(tag("b.sent", "still sent"))
    elif line.seq in report.omitted and "retracted" not in line.marks:
        badges.append(tag("b.omitted", "left out"))
    about = tag("small", f"{counted(line.tokens, 'token')} · {line.when}")
    whole = command("show", report.status.id, "--retracted", "--from", str(line.seq), "-n", "1")
    return _card(
        line.role,
        (tag("strong", f"#{line.seq}"), tag("bdi", line.author), badges, about),
        _text(line.excerpt, whole, folds=True),
        id=f"message-{line.seq}",
    )


def _lines(report: Report, start: int, stop: int) -> Element:
    first, last = max(start, report.listed.start), min(stop, report.listed.stop)
    lines = report.lines[first - report.listed.start : last - report.listed.start]
    sent = set(report.context.seqs if isinstance(report.context, Context) else ())
    cards = (_line(report, line, sent) for line in lines)
    return tag(
        "div.messages", unlisted(report, start, first), cards, unlisted(report, last, stop), tabindex=0
    )


def unlisted(report: Report, start: int, stop: int) -> Element | None:
    if start >= stop:
        return None
    how = command("report", report.status.id, "--from", str(start))
    return tag("p.note", f"Not on this page: {span(start, stop)}. To list from there: ", how)


def summaries(report: Report) -> Iterator[Child]:
    yield tag("h2", "Summaries, and what they replaced", id="summaries")
    if not report.status.summaries:
        yield tag("p", "Nothing has been summarised.")
        return
    yield tag(
        "p",
        "Each summary is made from the one before it and the messages beside it. The model gets only the "
        "newest, so look for the first one that lacks the fact. ",
        command("summary", report.status.id, "--edit"),
        " puts it back.",
    )
    yield unlisted(report, 0, report.summaries[0][1].start if report.summaries else report.status.summarized)
    yield (_summary(report, number, summary) for number, summary in report.summaries)
    if report.summaries:
        yield unlisted(report, report.summaries[-1][1].end, report.status.summarized)


def _summary(report: Report, number: int, summary: Summary) -> Element:
    whole = command("show", report.status.id, "--summaries", "--from", str(summary.start), "-n", "1")
    about = filter(None, (counted(summary.tokens, "token"), summary.model, utc(summary.at)))
    identifiers = tag(
        "details",
        tag("summary", f"{counted(len(summary.identifiers), 'identifier')} kept with it"),
        _text(excerpt(", ".join(summary.identifiers), NOTE_LENGTH), whole),
    )
    heading = tag(
        "h3",
        f"Summary {number}: {span(summary.start, summary.end)}",
        tag("b.sent", "in force") if number == report.status.summaries else None,
        tag("small", " · ".join(about)),
    )
    text = _text(excerpt(summary.text, NOTE_LENGTH), whole), identifiers if summary.identifiers else None
    sides = tag("div.sides", tag("div.summary", text, tabindex=0), _lines(report, summary.start, summary.end))
    return tag("section.panel", heading, sides, id=f"summary-{number}")


def unsummarised(report: Report) -> Iterator[Child]:
    start, stop = report.status.summarized, report.status.messages
    if start < stop:
        yield tag("h2", "Not yet summarised", id="unsummarised")
        if start < report.listed.stop:
            heading = tag("h3", f"{span(start, stop)}, as stored")
            yield tag("section.panel", heading, _lines(report, start, stop))
        else:
            yield unlisted(report, start, stop)


def next_context(report: Report) -> Iterator[Child]:
    context, id = report.context, report.status.id
    whole = command("context", id, *(["--agent", report.agent] if report.agent else []))
    yield tag("h2", "The next context", id="context")
    if isinstance(context, Context):
        reader = ("the agent ", tag("bdi", report.agent)) if report.agent else "an agent with no name"
        unknown = (
            ""
            if "system" in context or "tools" in context
            else " Its system prompt and tools are not counted."
        )
        size = f"{counted(len(context.messages), 'message')}, about {context.tokens:,} tokens"
        yield tag("p", "What ", reader, f" would send now: {size}.{unknown}")
        yield _repairs(report, context.repairs, whole)
    else:
        yield tag("p.alarm", f"No context can be built: {context}")
    notes = [
        ((label, tag("bdi", name)), text)
        for label, pins in (("The owner's pin ", report.owner_pins), ("Pin ", report.pins))
        for name, text in pins.items()
    ]
    cards = [
        _card("user", tag("strong", name), _text(excerpt(text, MESSAGE_LENGTH), whole, folds=True))
        for name, text in [*notes, *([("Reminder", report.reminder)] if report.reminder else [])]
    ]
    if cards:
        yield tag("section.panel", tag("h3", "Kept word for word"), tag("div.messages", cards, tabindex=0))
    if isinstance(context, Context) and context.messages:
        messages = tag("div.messages", _request(report, context, whole), tabindex=0)
        yield tag("section.panel", tag("h3", "The request"), messages)


def _repairs(report: Report, repairs: list[Repair], whole: Element) -> Child:
    if not repairs:
        return tag("p", "It needs no repairs.")
    rows = (
        tag(
            "tr",
            tag("td", link(report, repair.seq) if repair.seq >= 0 else ""),
            tag("td", repair.kind),
            tag("td", repair.detail[:MESSAGE_LENGTH]),
        )
        for repair in repairs[-MOST_REPAIRS:]
    )
    more = len(repairs) - MOST_REPAIRS
    return tag(
        "section.panel",
        tag("h3", counted(len(repairs), "repair"), tag("small", "to the request only; the log is as it was")),
        tag("p.note", f"{more:,} earlier ones: ", whole) if more > 0 else None,
        tag("table", rows),
        id="repairs",
    )


def _request(report: Report, context: Context, whole: Element) -> Iterator[Child]:
    """Of a very long one, the two ends."""
    if "system" in context:
        text = excerpt(message_text({"content": context["system"]}), NOTE_LENGTH)
        yield _card("system", tag("strong", "System prompt"), _text(text, whole, folds=True))
    repaired = {repair.seq for repair in context.repairs}
    skipped = range(MOST_MESSAGES // 2, len(context.messages) - MOST_MESSAGES // 2)
    for index, (seq, message) in enumerate(zip(context.seqs, context.messages, strict=True)):
        if index not in skipped:
            heading = (
                tag("strong", "From memstore" if seq is None else link(report, seq)),
                tag("span", message["role"]),
                tag("b.omitted", "repaired") if seq is not None and seq in repaired else None,
            )
            text = excerpt(message_text(message), NOTE_LENGTH if seq is None else MESSAGE_LENGTH)
            yield _card(message["role"], heading, _text(text, whole, folds=seq is not None))
        elif index == skipped.start:
            yield tag("p.note", f"{counted(len(skipped), 'more message')}: ", whole)
