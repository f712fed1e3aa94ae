"""Draws a frame of `memstore top`. Every cell is a `Text`, so that nothing stored is read as markup."""

from typing import NamedTuple

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from memstore._admin.check_server import describe_pause
from memstore._admin.overview import Overview, SessionLine
from memstore._admin.queue import WorkerProcess
from memstore.cli._output import counted, duration, moment, one_line
from memstore.cli._sessions import NO_SESSIONS

_CHART_ROWS = 5
_MOST_WORKERS = 4
_BAR = 10
_STATE_STYLES = {"ok": "green", "compacting": "cyan", "failed": "red", "stuck": "red", "unreadable": "red"}


class Frame(NamedTuple):
    where: str
    overview: Overview
    span: float
    times: list[float]
    sessions: list[tuple[SessionLine, list[int]]]
    """Each with its size at those times."""


class _Ink(NamedTuple):
    levels: str
    """From an empty cell to a full one."""
    filled: str
    unfilled: str


_BLOCKS, _ASCII = _Ink(" ▁▂▃▄▅▆▇█", "━", "─"), _Ink(" .._--=##", "#", ".")


def rows_that_fit(frame: Frame, height: int) -> int:
    return max(1, height - len(_summary(frame)) - _CHART_ROWS - 6)


def draw(frame: Frame, width: int, *, plain: bool) -> RenderableType:
    ink = _ASCII if plain else _BLOCKS
    if not frame.sessions:
        return Group(*_summary(frame), Text(), Text(NO_SESSIONS))
    return Group(*_summary(frame), Text(), *_chart(frame, width, ink), Text(), _table(frame, width, ink))


def _line(*parts: str | tuple[str, str] | Text) -> Text:
    return Text.assemble(*parts, no_wrap=True, overflow="ellipsis")


def _summary(frame: Frame) -> list[Text]:
    seen = frame.overview
    alive = [worker for worker in seen.workers if worker.alive]
    backlog = f"{seen.due:,} due" + f", the oldest for {duration(seen.oldest_due_seconds)}" * bool(seen.due)
    busy = (
        f"{sum(worker.busy for worker in alive)} of {counted(sum(w.threads for w in alive), 'thread')} busy"
    )
    workers = (
        (f"{len(alive)} running, {busy}", "") if alive else ("none; `memstore worker` starts one", "yellow")
    )
    listed = sorted(seen.workers, key=lambda worker: not worker.alive)
    more = len(listed) - _MOST_WORKERS
    holds = [describe_pause(pause) for pause in seen.pauses]
    if seen.suspended:
        holds.append("`rq suspend` is in force; `rq resume` ends it")
    if alive and not seen.dispatching:
        holds.append("nothing enqueues jobs; `memstore dispatch` does")
    return [
        _line(("memstore top", "bold"), (f"  {one_line(frame.where)}  {moment(seen.at)}", "dim")),
        _line(("Sessions  ", "bold"), f"{seen.sessions:,}"),
        _line(
            ("Backlog   ", "bold"),
            (backlog, "yellow" if seen.due else ""),
            f"; {seen.queued:,} queued; {seen.scheduled:,} running or put off",
        ),
        _line(("Workers   ", "bold"), workers),
        *map(_worker, listed[:_MOST_WORKERS]),
        *([_line((f"{'':10}and {more} more", "dim"))] if more > 0 else []),
        *(_line(("Held      ", "bold"), (one_line(hold), "yellow")) for hold in holds),
    ]


def _worker(worker: WorkerProcess) -> Text:
    name = f"{'':10}{one_line(worker.host)}:{worker.pid}  "
    if worker.trouble:
        return _line((name, "dim"), (one_line(worker.trouble), "red"))
    if worker.alive:
        return _line((f"{name}{worker.busy} of {worker.threads} busy", "dim"))
    return _line((name, "dim"), (f"silent for {duration(worker.silent_seconds)}", "red"))


def _resampled(values: list[int], width: int) -> list[int]:
    """Each column shows the last value that falls in it, so the rightmost is the present."""
    return [values[-(-(column + 1) * len(values) // width) - 1] for column in range(width)]


def _bars(values: list[int], top: int, rows: int, ink: _Ink) -> list[str]:
    heights = [max(value > 0, round(8 * rows * min(1, value / max(1, top)))) for value in values]
    return [
        "".join(ink.levels[max(0, min(8, height - 8 * row))] for height in heights)
        for row in reversed(range(rows))
    ]


def _chart(frame: Frame, width: int, ink: _Ink) -> list[Text]:
    totals = [sum(sizes) for sizes in zip(*(sizes for _, sizes in frame.sessions), strict=True)]
    labels = [f"{max(totals):,}", *[""] * (_CHART_ROWS - 2), "0"]
    margin = max(9, len(labels[0]))
    columns = max(10, width - margin - 1)
    bars = _bars(_resampled(totals, columns), max(totals), _CHART_ROWS, ink)
    past = f"{duration(frame.span)} ago"
    return [
        _line(("Tokens    ", "bold"), f"{totals[-1]:,} in the sessions below"),
        *(
            _line((f"{label:>{margin}} ", "dim"), (bar, "blue"))
            for label, bar in zip(labels, bars, strict=True)
        ),
        _line((f"{'':{margin}} {past}{'now':>{max(4, columns - len(past))}}", "dim")),
    ]


def _fill(line: SessionLine, ink: _Ink) -> Text:
    colour = "red" if line.fill > 1 else "yellow" if line.tokens >= line.compact_at_tokens else "green"
    filled = min(_BAR, round(_BAR * line.fill))
    return _line((ink.filled * filled, colour), (ink.unfilled * (_BAR - filled), "dim"), f"{line.fill:5.0%}")


def _calls(line: SessionLine) -> str:
    counts = {"waiting": line.pending, "decided": line.decided}
    return ", ".join(f"{count:,} {word}" for word, count in counts.items() if count)


def _storage(line: SessionLine) -> str:
    archived = [f"{line.archived / line.messages:.0%} archived"] if line.archived else []
    return ", ".join(archived + {"sealed": ["sealed"], "partly": ["partly sealed"]}.get(line.encryption, []))


def _cells(line: SessionLine, ink: _Ink) -> dict[str, Text]:
    return {
        "SESSION": Text(one_line(line.id)),
        "MSGS": Text(f"{line.messages:,}"),
        "SUMMARIES": Text(f"{line.summaries:,}"),
        "TOKENS": Text(f"{line.tokens:,}"),
        "FILL": _fill(line, ink),
        "TREND": Text(" " * 8),  # It takes the room that is left.
        "STATE": Text(line.state, _STATE_STYLES.get(line.state, "yellow")),
        "TURN": Text("" if line.turn_seconds is None else duration(line.turn_seconds)),
        "CALLS": Text(_calls(line), "yellow"),
        "STORAGE": Text(_storage(line)),
        "IDLE": Text("" if line.idle_seconds is None else duration(line.idle_seconds)),
    }


def _table(frame: Frame, width: int, ink: _Ink) -> Table:
    """On a narrow screen the columns that matter least go first, and then ids are cut."""
    rows = [_cells(line, ink) for line, _ in frame.sessions]
    widths = {name: max(len(name), *(row[name].cell_len for row in rows)) for name in rows[0]}
    for name in ("TURN", "CALLS", "STORAGE"):
        if not any(row[name] for row in rows):
            del widths[name]
    widths["SESSION"] = min(widths["SESSION"], 40)

    def spare() -> int:
        return width - sum(widths.values()) - 2 * (len(widths) - 1)

    for name in ("SUMMARIES", "IDLE", "MSGS", "TREND", "STORAGE"):
        if spare() < 0:
            widths.pop(name, None)
    widths["SESSION"] = max(7, widths["SESSION"] + min(0, spare()))
    if "TREND" in widths:
        widths["TREND"] = min(30, widths["TREND"] + spare())
        for row, (line, sizes) in zip(rows, frame.sessions, strict=True):
            top = max(line.context_tokens, *sizes)
            row["TREND"] = Text(_bars(_resampled(sizes, widths["TREND"]), top, 1, ink)[0], "blue")

    table = Table(box=None, pad_edge=False, header_style="bold")
    for name, columns in widths.items():
        is_figure = name in ("MSGS", "SUMMARIES", "TOKENS", "TURN", "IDLE")
        table.add_column(name, width=columns, justify="right" if is_figure else "left", no_wrap=True)
    for row in rows:
        table.add_row(*(row[name] for name in widths))
    return table
