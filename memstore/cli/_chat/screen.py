"""All that the chat prints. Only the main thread writes; other threads leave notes for it."""

import os
import sys
from collections import deque
from typing import TextIO

from memstore.cli._output import printable

DIM, WARNING, ERROR, PLAIN = "2", "33", "31", ""


def preview(text: str, length: int = 70) -> str:
    line = " ".join(text[: 4 * length].split())
    return line if len(line) <= length and len(text) <= 4 * length else line[: length - 1] + "…"


class Screen:
    """Replies and the commands' answers go to standard output, and the rest to standard error."""

    def __init__(self) -> None:
        self._waiting: deque[tuple[str, str]] = deque()
        self._mid_line = False
        self._colours = not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"

    def stream(self, text: str) -> None:
        if text:
            self._mid_line = not text.endswith("\n")
            print(printable(text), end="", flush=True)

    def end_line(self) -> None:
        if self._mid_line:
            self.stream("\n")

    def say(self, *lines: str) -> None:
        for line in lines:
            self._write(sys.stdout, line, PLAIN)

    def note(self, text: str, style: str = DIM) -> None:
        self._write(sys.stderr, text, style)

    def later(self, text: str, style: str = DIM) -> None:
        """From any thread: a note to print when it will not break into a reply or the line being typed."""
        self._waiting.append((text, style))

    @property
    def has_waiting(self) -> bool:
        return bool(self._waiting)

    def show_waiting(self) -> None:
        while self._waiting:
            self.note(*self._waiting.popleft())

    def _write(self, file: TextIO, text: str, style: str) -> None:
        self.end_line()
        # Indented, so that no line of a stored text can pass for a line of the chat's own.
        text = printable(text).replace("\n", "\n  ")
        if style and self._colours and file.isatty():
            text = f"\x1b[{style}m{text}\x1b[0m"
        print(text, file=file, flush=True)
