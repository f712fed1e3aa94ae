"""Makes docs/top.svg: a frame of the real `memstore top`, while real sessions grow and workers compact them.

It uses a local server of its own, and calls no model.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from html import escape
from importlib.resources import files
from itertools import count, cycle, groupby, islice
from pathlib import Path

from rich.console import Console
from rich.terminal_theme import TerminalTheme
from rich.text import Text

from memstore import MemStore, Policy
from memstore._local import LocalServer

COLUMNS, TICK = 100, 0.1
# Each session's budget, and the ticks between two of its messages.
SESSIONS = {
    "checkout-incident": (8_000, 2),
    "support-1042": (5_000, 3),
    "release-notes": (8_000, 3),
    "code-review-88": (12_000, 1),
    "research-team": (20_000, 1),
    "onboarding": (8_000, 14),
}
# A worker under a made-up host name, whose summaries take about as long as a model's.
WORKER = """
import socket, sys, time
socket.gethostname = lambda: sys.argv[1]
from memstore.summarizers import ExtractiveSummarizer
from memstore_workers import Worker
Worker(summarizer=lambda request: time.sleep(1.5) or ExtractiveSummarizer()(request), concurrency=4).run()
"""

CELL_WIDTH, CELL_HEIGHT, MARGIN = 8.4, 19, 20
BLOCKS = "▁▂▃▄▅▆▇█"
RULES = {"━": 6, "─": 1.5}
PALETTE = ["0d1117", "ff7b72", "56d364", "e3b341", "58a6ff", "d2a8ff", "56d4dd", "e6edf3"]
COLOURS = [(int(code[:2], 16), int(code[2:4], 16), int(code[4:], 16)) for code in PALETTE]
THEME = TerminalTheme(COLOURS[0], COLOURS[7], COLOURS)


def converse(store: MemStore) -> Iterator[int]:
    sample = files("memstore.cli._demo").joinpath("conversation.jsonl").read_text(encoding="utf-8")
    messages = [json.loads(line) for line in sample.splitlines()[1:]]
    talks = [
        (store.session(name, policy=Policy(context_tokens=budget, cooldown=0)), pace, cycle(messages))
        for name, (budget, pace) in SESSIONS.items()
    ]
    for session, _, script in talks:
        session.append(*islice(script, 12))
    for tick in count():
        for session, pace, script in talks:
            if tick % pace == 0:
                session.append(next(script))
        time.sleep(TICK)
        yield tick


def take_frame(seconds: float) -> str:
    with tempfile.TemporaryDirectory() as directory, ExitStack() as stack:
        for name in [name for name in os.environ if name.startswith("MEMSTORE_") or name == "NO_COLOR"]:
            del os.environ[name]
        os.environ["MEMSTORE_DATA_DIR"] = directory
        os.chdir(directory)  # Away from any .env.
        stack.callback(LocalServer(Path(directory)).stop)
        store = stack.enter_context(MemStore.local())
        for host in ("worker-1", "worker-2"):
            worker = stack.enter_context(subprocess.Popen([sys.executable, "-c", WORKER, host]))
            stack.callback(worker.terminate)
        ticks = converse(store)
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            next(ticks)
        terminal = {"FORCE_COLOR": "1", "TERM": "xterm", "COLUMNS": str(COLUMNS), "PYTHONUTF8": "1"}
        command = [sys.executable, "-m", "memstore", "top", "--once", "--span", str(seconds)]
        with subprocess.Popen(
            command, env=os.environ | terminal, stdout=subprocess.PIPE, encoding="utf-8"
        ) as top:
            while top.poll() is None:
                next(ticks)
            frame = top.communicate()[0]
        if top.returncode:
            raise SystemExit("memstore top failed")
        return frame


def shapes(line: Text, y: float) -> Iterator[str]:
    """Bars become rectangles and each word is pinned to its cells, so any monospace font lines up."""
    x = float(MARGIN)
    for segment in line.render(Console()):
        style = segment.style
        colour = style.color.get_truecolor(THEME) if style and style.color else THEME.foreground_color
        paint = f'fill="{colour.hex}"' + ' opacity=".6"' * bool(style and style.dim)
        for mark, run in groupby(segment.text, lambda c: c if c in (*BLOCKS, *RULES, " ") else None):
            text = "".join(run)
            width = len(text) * CELL_WIDTH
            if mark is None:
                bold = ' font-weight="bold"' * bool(style and style.bold)
                place = f'x="{x:.1f}" y="{y + 14}" textLength="{width:.1f}"'
                yield f"<text {place} {paint}{bold}>{escape(text)}</text>"
            elif mark != " ":
                height = RULES.get(mark) or CELL_HEIGHT * (BLOCKS.index(mark) + 1) / 8
                top = y + (CELL_HEIGHT - height) / (2 if mark in RULES else 1)
                yield f'<rect x="{x:.1f}" y="{top:.1f}" width="{width:.1f}" height="{height:.1f}" {paint}/>'
            x += width


def as_svg(frame: str) -> str:
    lines = Text.from_ansi(frame.rstrip()).split()
    width, height = COLUMNS * CELL_WIDTH + 2 * MARGIN, len(lines) * CELL_HEIGHT + 2 * MARGIN
    drawn = ("".join(shapes(line, MARGIN + row * CELL_HEIGHT)) for row, line in enumerate(lines))
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width:g} {height}" width="{width:g}" '
            'font-family="Menlo, Consolas, DejaVu Sans Mono, monospace" font-size="14">',
            "<title>memstore top: sessions, their fill, the backlog and the workers</title>",
            f'<rect width="100%" height="100%" rx="8" fill="{THEME.background_color.hex}"/>',
            '<g shape-rendering="crispEdges">',
            *filter(None, drawn),
            "</g></svg>\n",
        ]
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "output", nargs="?", type=Path, default=Path(__file__).parents[1] / "docs" / "top.svg"
    )
    parser.add_argument("--seconds", type=float, default=30, help="how long the sessions run first")
    given = parser.parse_args()
    output = given.output.resolve()
    output.write_text(as_svg(take_frame(given.seconds)), encoding="utf-8")
