"""`memstore top`: when to read, and when to draw. `_top_screen.py` draws."""

import os
import select
import sys
import termios
import time
import tty
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from memstore import IncompatibleData, MemStore, Unavailable
from memstore._checks import check_seconds
from memstore._internal import SessionAdmin, StoreAdmin
from memstore.cli._common import WATCH, AsJson, open_store
from memstore.cli._output import one_line, print_json

if TYPE_CHECKING:
    from memstore.cli._top_screen import Frame

app = typer.Typer()

_ROWS_IN_ONE_FRAME = 20
_POINTS = 60


@app.command(rich_help_panel=WATCH)
def top(
    once: Annotated[bool, typer.Option("--once", help="Print one frame, as when not on a terminal.")] = False,
    limit: Annotated[
        int | None,
        typer.Option(
            "--limit", "-n", min=1, max=1000, help="How many sessions.", show_default="as many as fit"
        ),
    ] = None,
    span: Annotated[float, typer.Option(metavar="SECONDS", help="How far back the charts go.")] = 300,
    interval: Annotated[float, typer.Option(metavar="SECONDS", help="The time between frames.")] = 1,
    as_json: AsJson = False,
) -> None:
    """Watch the newest sessions, the backlog and the workers. Press q to leave."""
    from rich.console import Console

    from memstore.cli._top_screen import draw

    check_seconds("--span", span, 1)
    check_seconds("--interval", interval, 0.1)
    store, console = open_store(), Console()
    if not (once or as_json) and sys.stdout.isatty() and not console.is_dumb_terminal:
        _watch(store, limit, span, interval)
        return
    frame = _read(store, limit or _ROWS_IN_ONE_FRAME, span)
    if as_json:
        newest = [asdict(line) | {"chart": sizes} for line, sizes in frame.sessions]
        print_json(asdict(frame.overview) | {"chart_times": frame.times, "newest": newest})
        return
    with console.capture() as captured:  # rich would deal with a closed pipe in its own way.
        console.print(draw(frame, console.width, plain=console.options.ascii_only))
    print(captured.get(), end="")


def _read(store: MemStore, rows: int, span: float) -> "Frame":
    from memstore.cli._top_screen import Frame

    admin = StoreAdmin(store)
    seen = admin.overview()
    # On a fixed grid, so that the chart scrolls and does not flicker.
    step = span / _POINTS
    times = [(seen.at // step + 1 - back) * step for back in reversed(range(_POINTS))]
    sessions = []
    for line in admin.session_lines(rows):
        sizes = [line.tokens] * _POINTS
        if line.updated_at:
            with suppress(IncompatibleData):
                sizes = SessionAdmin(store.session(line.id)).sizes_at(times)
        sessions.append((line, sizes))
    where = admin.address if admin.settings.redis_url else "the local server"
    return Frame(where, seen, span, times, sessions)


def _watch(store: MemStore, limit: int | None, span: float, interval: float) -> None:
    from rich.live import Live
    from rich.text import Text

    from memstore.cli._top_screen import draw, rows_that_fit

    frame = _read(
        store, limit or 1, span
    )  # Before the screen is taken over, so that an error stays in sight.
    with _keys_at_once(), Live(screen=True, auto_refresh=False) as live:
        while True:
            console = live.console
            try:
                frame = _read(store, limit or rows_that_fit(frame, console.height), span)
                live.update(draw(frame, console.width, plain=console.options.ascii_only), refresh=True)
            except Unavailable as error:
                live.update(
                    Text(f"{one_line(str(error))}\n\nTrying again. Press q to leave.", "red"), refresh=True
                )
            if _quit_within(interval):
                return


@contextmanager
def _keys_at_once() -> Iterator[None]:
    before = termios.tcgetattr(sys.stdin) if sys.stdin.isatty() else None
    try:
        if before:
            tty.setcbreak(sys.stdin)
        yield
    finally:
        if before:
            termios.tcsetattr(sys.stdin, termios.TCSAFLUSH, before)


def _quit_within(seconds: float) -> bool:
    if not sys.stdin.isatty():
        time.sleep(seconds)
    elif select.select([sys.stdin], [], [], seconds)[0]:
        keys = os.read(sys.stdin.fileno(), 64)
        return not keys or b"q" in keys.lower()
    return False
