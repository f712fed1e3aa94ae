"""The report's chart: sizes, the share from cache and where each message is now, over one axis of seqs."""

import math
from collections.abc import Iterator
from xml.etree.ElementTree import Element

from memstore._admin.timeline import Column
from memstore._policy import threshold
from memstore.cli._report.gather import Report
from memstore.cli._report.markup import Child, span, tag

_WIDTH, _HEIGHT, _LEFT, _RIGHT = 1120, 452, 64, 980
_SIZES, _CACHE, _NOW = (48, 258), (298, 358), (396, 412)
"""The top and the bottom of each panel."""
_LABEL_ROOM = 26


def chart(report: Report) -> Element:
    drawing = _Drawing(report)
    return tag(
        "svg",
        drawing.sizes(),
        drawing.summaries(),
        drawing.cache(),
        drawing.whereabouts(),
        viewBox=f"0 0 {_WIDTH} {_HEIGHT}",
        role="img",
        aria_label="The size of each request, its share from the cache, and where each message is now",
    )


def legend() -> Element:
    names = {
        "measured": "Measured by the API",
        "estimated": "Estimated",
        "summarised": "In the summary",
        "omitted": "Left out",
        "sent": "In the next context",
        "marked": "Retracted, redacted or set aside",
    }
    return tag("ul.legend", (tag("li", tag(f"i.{kind}"), name) for kind, name in names.items()))


def _ticks(most: int, count: int) -> range:
    """Round numbers from 0 to `most`, and no more than about `count` of them."""
    power = 10 ** int(math.log10(max(1, most / count)))
    return range(0, most + 1, next(power * m for m in (1, 2, 5, 10) if power * m * count >= most))


def _heading(text: str, panel: tuple[int, int], rise: int = 10) -> Element:
    return tag("text.heading", text, x=_LEFT, y=panel[0] - rise)


def _rule(kind: str, y: float) -> Element:
    return tag(f"line.{kind}", x1=_LEFT, x2=_RIGHT, y1=y, y2=y)


def _grid_line(label: str, y: float) -> Child:
    return _rule("grid", y), tag("text.end", label, x=_LEFT - 8, y=y + 4)


class _Drawing:
    def __init__(self, report: Report) -> None:
        self._report, self._columns = report, report.timeline.columns

    def _x(self, seq: int) -> float:
        """In quarters, which are written exactly, so that no gap opens between bars."""
        return _LEFT + round(4 * (_RIGHT - _LEFT) * seq / self._report.timeline.count) / 4

    def _box(self, kind: str, start: int, stop: int, top: float, bottom: float, tip: str) -> Element:
        left, width = self._x(start), self._x(stop) - self._x(start)
        return tag(f"rect.{kind}", tag("title", tip), x=left, y=top, width=max(2, width), height=bottom - top)

    def _replies(self) -> Iterator[tuple[int, Column]]:
        """Each column that has a reply, and where its bar starts: just after the reply before it."""
        start = 0
        for column in self._columns:
            if column.largest:
                yield start, column
                start = column.stop

    def sizes(self) -> Iterator[Child]:
        policy, (top, bottom) = self._report.status.policy, _SIZES
        largest = max((column.largest.tokens for column in self._columns if column.largest), default=0)
        is_small = (
            0 < 4 * largest < threshold(policy)
        )  # Beside the budget, its bars would be too low to read.
        most = largest if is_small else max(policy.context_tokens, largest)

        def y(tokens: int) -> float:
            return bottom - (bottom - top) * tokens / most

        yield _heading("Tokens in each request", _SIZES, 32)
        yield (_grid_line(f"{tokens:,}", y(tokens)) for tokens in _ticks(most, 5))
        for start, column in self._replies():
            if request := column.largest:
                kind = "measured" if request.is_measured else "estimated"
                tip = f"Reply #{request.seq}: {request.tokens:,} tokens, {kind}"
                yield self._box(kind, start, column.stop, y(request.tokens), bottom, tip)
        lowest = -math.inf
        for name, tokens in (("budget", policy.context_tokens), ("threshold", threshold(policy))):
            lowest = max(y(min(tokens, most)), lowest + 15)  # The two may be level.
            yield None if is_small else _rule(name, y(tokens))
            yield tag(f"text.{name}", "↑ " * is_small + f"{name} {tokens:,}", x=_RIGHT + 8, y=lowest + 4)

    def summaries(self) -> Iterator[Child]:
        """A summary gets a line and a number where there is room, and otherwise a tick."""
        (top, bottom), free_from = _SIZES, 0.0
        listed = {number for number, _ in self._report.summaries}
        for column in self._columns:
            if not (numbers := column.summaries):
                continue
            x, last = self._x(column.start), numbers[-1]
            tip = tag(
                "title", f"Summary {last}" if len(numbers) == 1 else f"Summaries {numbers[0]} to {last}"
            )
            has_room = x >= free_from
            yield tag("line.summary", x1=x, x2=x, y1=top - 8, y2=bottom if has_room else top - 3)
            if has_room:
                label = tag("text.summary", tip, f"S{last}", x=x, y=top - 12)
                yield tag("a", label, href=f"#summary-{last}") if last in listed else label
                free_from = x + _LABEL_ROOM * len(f"S{last}") / 2

    def cache(self) -> Iterator[Child]:
        top, bottom = _CACHE
        yield _heading("Share read from the prompt cache", _CACHE)
        yield _grid_line("100%", top), _grid_line("0%", bottom)
        if not any(column.input_tokens for column in self._columns):
            said = "Unknown: no reply was stored with its usage"
            yield tag("text.middle", said, x=(_LEFT + _RIGHT) / 2, y=(top + bottom) / 2 + 4)
        for start, column in self._replies():
            if column.input_tokens:
                share = column.cached_tokens / column.input_tokens
                tip = f"{span(column.start, column.stop)}: {share:.0%} of {column.input_tokens:,} tokens"
                height = max(1.5, (bottom - top) * share)  # So that none is told from unknown.
                yield self._box("measured", start, column.stop, bottom - height, bottom, tip)

    def whereabouts(self) -> Iterator[Child]:
        (top, bottom), omitted, count = _NOW, self._report.omitted, self._report.timeline.count
        yield _heading("Where each message is now", _NOW)
        for kind, start, stop in (
            ("summarised", 0, omitted.start),
            ("omitted", omitted.start, omitted.stop),
            ("sent", omitted.stop, count),
        ):
            if start < stop:
                yield self._box(kind, start, stop, top, bottom, f"{span(start, stop)}: {kind}")
        for column in self._columns:
            if column.marks:
                tip = f"{span(column.start, column.stop)}: {', '.join(sorted(column.marks))}"
                yield self._box("marked", column.start, column.stop, bottom + 2, bottom + 10, tip)
        for seq in _ticks(count - 1, 10):
            yield tag("text.middle", f"#{seq}", x=self._x(seq), y=bottom + 28)
