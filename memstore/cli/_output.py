"""What all commands print and exit with. Stored text reaches the screen only through this module."""

import json
import re
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime
from enum import IntEnum
from itertools import chain, islice
from typing import Any

from rich.cells import cell_len

from memstore import InvalidArgument, MailboxFull, MemStoreError, SessionNotFound, TurnBusy, Unavailable
from memstore._messages.validate import encode


class Exit(IntEnum):
    ERROR = 1
    USAGE = 2
    NOT_FOUND = 3
    UNAVAILABLE = 4
    BUSY = 5
    COMPACTION_FAILED = 6
    FINDINGS = 7
    INTERRUPTED = 130
    PIPE_CLOSED = 141


_EXIT_CODES = {
    InvalidArgument: Exit.USAGE,
    SessionNotFound: Exit.NOT_FOUND,
    Unavailable: Exit.UNAVAILABLE,
    TurnBusy: Exit.BUSY,
    MailboxFull: Exit.BUSY,
}

# Joiners, variation selectors and special spaces are parts of ordinary text, so they are not here.
_UNSAFE = re.compile(
    "(?P<flag>\U0001f3f4[\U000e0061-\U000e007a]{5}\U000e007f)|["  # Such as Scotland's, which is made of tags.
    "\x00-\x08\x0b-\x1f\x7f-\x9f"  # Controls, but for tab and newline.
    "\u061c\u200e\u200f\u202a-\u202e\u2066-\u206f"  # These reorder the text around them.
    "\u2028\u2029\ud800-\udfff"  # Line separators, and what cannot be encoded.
    "\U000e0000-\U000e007f]"  # Tags: text that a model reads and a person cannot see.
)
_BEYOND_ASCII = re.compile("[^\n -~]")
# Python calls these printable, but they leave no mark: fillers, variation selectors and the like.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\ufffc\U000e0100-\U000e01ef]"
)
# A Greek or Cyrillic letter beside a Latin one, other than that of an escape such as \n.
_LOOK_ALIKE = re.compile(r"(?<=[A-Za-z])(?<!\\[nrt])[\u0370-\u052f]|[\u0370-\u052f](?=[A-Za-z])")
_SIZING_ROWS = 200


def exit_code(error: MemStoreError) -> int:
    return int(next((code for kind, code in _EXIT_CODES.items() if isinstance(error, kind)), Exit.ERROR))


def printable(text: str) -> str:
    """The text with each control character spelled out, so that it cannot drive the terminal."""
    return _UNSAFE.sub(lambda found: found["flag"] or ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n").replace("\t", "\\t")


def exact_json(value: Any) -> str:
    """Indented JSON, with an escape for each character that cannot be seen or may pass for another."""

    def shown(found: re.Match[str]) -> str:
        is_odd = _BLANK.match(found[0]) or _LOOK_ALIKE.match(found.string, found.start())
        return found[0] if found[0].isprintable() and not is_odd else json.dumps(found[0])[1:-1]

    return _BEYOND_ASCII.sub(shown, json.dumps(value, indent=2, ensure_ascii=False))


def print_error(message: str) -> None:
    print(f"memstore: {printable(message)}", file=sys.stderr)


def print_note(message: str) -> None:
    """For a person, and kept out of what a pipe carries."""
    sys.stdout.flush()
    print(one_line(message), file=sys.stderr)


def print_json(value: Any) -> None:
    """One line of UTF-8. What could drive a terminal is escaped, which changes nothing for a parser."""
    line = _UNSAFE.sub(lambda found: found["flag"] or json.dumps(found[0])[1:-1], encode(value).decode())
    sys.stdout.buffer.write(line.encode() + b"\n")


def print_result(as_json: bool, text: str, /, **fields: object) -> None:
    """What a command did: as a sentence, or as its fields."""
    if as_json:
        print_json(fields)
    else:
        print(one_line(text))


def print_section(heading: str, body: str = "") -> None:
    """The body is indented, so that no line of it can pass for a heading."""
    bold = sys.stdout.isatty()
    print(f"\x1b[1m{one_line(heading)}\x1b[0m" if bold else one_line(heading))
    if body:
        print("    " + printable(body).replace("\n", "\n    "))


def print_table(rows: Iterable[Sequence[str]], align: str) -> None:
    """`align` has < or > for each column. The first rows set the widths, so that the rest can stream."""
    lines = ([one_line(cell) for cell in row] for row in rows)
    first = list(islice(lines, _SIZING_ROWS))
    widths = [max(map(cell_len, column)) for column in zip(*first, strict=True)]
    for line in chain(first, lines):
        cells = (
            f"{cell:{side}{max(0, width - cell_len(cell)) + len(cell)}}"
            for cell, side, width in zip(line, align, widths, strict=True)
        )
        print("  ".join(cells).rstrip(" "))


def duration(seconds: float) -> str:
    for unit, length in (("d", 86_400), ("h", 3_600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length:.0f} {unit}"
    return f"{max(0, seconds):.0f} s"


def moment(at: float) -> str:
    return datetime.fromtimestamp(at).strftime("%Y-%m-%d %H:%M:%S")


def counted(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"
