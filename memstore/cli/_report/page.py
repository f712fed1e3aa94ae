"""A report as one HTML page, which loads nothing and runs nothing."""

import base64
import hashlib
import time
from collections.abc import Iterator
from importlib.resources import files
from xml.etree.ElementTree import Element, tostring

from memstore import Context
from memstore._admin.timeline import Mark
from memstore.cli._output import counted
from memstore.cli._report import messages
from memstore.cli._report.chart import chart, legend
from memstore.cli._report.gather import MESSAGE_LENGTH, MOST_MESSAGES, MOST_SUMMARIES, NOTE_LENGTH, Report
from memstore.cli._report.markup import Child, command, span, tag

_MARKS: dict[Mark, str] = {
    "retracted": "undone, by a rewind or a failed turn. No context has what was undone.",
    "redacted": "erased for good.",
    "set aside": "set aside, in whole or in part, because the API refused it. Contexts have a note instead.",
}


def page(report: Report) -> str:
    style = files(__package__).joinpath("style.css").read_text("utf-8")
    digest = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    allowed = f"default-src 'none'; style-src 'sha256-{digest}'; base-uri 'none'; form-action 'none'"
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=allowed),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", f"{report.status.id} · memstore report"),
        tag("style", style),
    )
    body = tag(
        "main",
        _top(report),
        tag("h2", "What the next context lacks or changes"),
        tag("ul.causes", list(_causes(report)) or tag("li.sent", "Nothing. Every message is sent in full.")),
        _over_time(report),
        messages.summaries(report),
        messages.unsummarised(report),
        messages.next_context(report),
        _limits(report),
    )
    html = tag("html", head, tag("body", body), lang="en")
    return f"<!DOCTYPE html>\n{tostring(html, encoding='unicode', method='html')}\n"


def _top(report: Report) -> Iterator[Child]:
    status, context = report.status, report.context
    yield tag("p.note", f"memstore report · {messages.utc(time.time())}")
    yield tag("h1", tag("bdi", report.title or status.id))
    owner = None if status.owner is None else (" of ", tag("bdi", status.owner))
    yield tag("p.about", "Session ", tag("bdi", status.id), owner)
    size = f"{context.tokens:,}" if isinstance(context, Context) else "Too many"
    figures = {
        "message" if status.messages == 1 else "messages": f"{status.messages:,}",
        "summary" if status.summaries == 1 else "summaries": f"{status.summaries:,}",
        f"tokens in the next context, of {status.policy.context_tokens:,}": size,
        "of input read from the cache": "?" if status.cache_share is None else f"{status.cache_share:.0%}",
    }
    yield tag("ul.figures", (tag("li", tag("strong", value), name) for name, value in figures.items()))
    parts = {"summaries": "Summaries", "unsummarised": "Not yet summarised", "context": "The next context"}
    if status.summarized >= status.messages:
        del parts["unsummarised"]
    yield tag("nav", (tag("a", name, href=f"#{place}") for place, name in parts.items()))


def _causes(report: Report) -> Iterator[Element]:
    status, context = report.status, report.context
    if status.summaries:
        name = f"summary {status.summaries:,}"
        is_listed = any(number == status.summaries for number, _ in report.summaries)
        newest = tag("a", name, href=f"#summary-{status.summaries}" if is_listed else "#context")
        yield tag("li.summarised", tag("strong", span(0, status.summarized)), " gave way to ", newest, ".")
    if not isinstance(context, Context):
        yield tag("li.marked", tag("strong", "No context can be built: "), str(context))
    elif context.omitted:
        yield tag(
            "li.omitted",
            tag("strong", counted(context.omitted, "message")),
            f" among {span(report.omitted.start, report.omitted.stop)}: in neither a summary nor the next ",
            f"context, for lack of room. The session is {status.reason.partition(' (`')[0]}. ",
            "To summarise now: ",
            command("compact", status.id),
        )
    if isinstance(context, Context) and context.repairs:
        kinds = ", ".join(dict.fromkeys(repair.kind for repair in context.repairs))
        repairs = tag("a", counted(len(context.repairs), "repair"), href="#repairs")
        yield tag("li.omitted", tag("strong", repairs), f" to the next context: {kinds}.")
    for mark, meaning in _MARKS.items():
        if count := report.timeline.marks[mark]:
            newest_one = messages.link(report, report.timeline.newest_marked[mark])
            yield tag(
                "li.marked",
                tag("strong", counted(count, "message")),
                (" (", "the newest is " * (count > 1), newest_one, f"): {meaning}"),
            )
    if error := status.last_error:
        yield tag("li.marked", tag("strong", "The last compaction failed: "), error.message)


def _over_time(report: Report) -> Iterator[Child]:
    timeline = report.timeline
    if not timeline.count:
        return
    said = f"The API measured {timeline.measured:,} of {counted(timeline.replies, 'request')}."
    if timeline.measured < timeline.replies:
        said += " Grey bars are estimates, which tend to be high, and go by today's summaries and budget."
    if timeline.width > 1:
        said += f" Each bar covers {timeline.width:,} messages, and has the size of their largest request."
    if report.status.summaries:
        said += " S1 marks where summary 1 came into force."
    yield tag("h2", "Over the conversation")
    yield tag("figure.panel", tag("div.chart", chart(report)), legend(), tag("figcaption.note", said))


def _limits(report: Report) -> Element:
    return tag(
        "footer.note",
        f"A report lists up to {MOST_MESSAGES:,} messages and {MOST_SUMMARIES} summaries, and quotes ",
        f"{MESSAGE_LENGTH:,} characters of a message and {NOTE_LENGTH:,} of a summary. It leaves out ",
        "images, files and thinking. The chart covers the whole session, and ",
        command("export", report.status.id),
        " has everything. This page is a copy: redacting or deleting does not reach it.",
    )
