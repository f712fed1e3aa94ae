"""The lines of a full export. Readers ignore fields that they do not know.

A header, the entries in order with each summary after the last entry that it covers, and an end.
Token totals and links between entries are not in the file: an import works them out.
"""

import re
from datetime import datetime
from typing import Annotated, Any, TypeAlias

import msgspec

from memstore._messages.stand_ins import Path
from memstore._messages.validate import encode
from memstore._redis.rows import Measured

FORMAT = "memstore"
VERSION = 1

Count: TypeAlias = Annotated[int, msgspec.Meta(ge=0, le=2**40)]
Time: TypeAlias = Annotated[float, msgspec.Meta(ge=0, le=1e11)]

# JSON escapes the other control characters. These could drive a terminal, or pass for a line's end.
_UNSAFE = re.compile(rb"\x7f|\xc2[\x80-\x9f]|\xe2\x80[\xa8\xa9]")


class _Line(msgspec.Struct, kw_only=True, omit_defaults=True):
    pass


class Header(_Line, kw_only=True, tag="session"):
    format: str
    version: int
    id: str
    policy: dict[str, Any]
    origin: str | None = None
    scale: Annotated[float, msgspec.Meta(ge=1, le=100)] = 1.0
    overhead: Count = 0
    """The tokens that the last context spent on `system` and `tools`."""
    pins: dict[str, str] = {}
    reminder: str | None = None
    title: str | None = None
    meta: Any = None


class EntryLine(_Line, kw_only=True, tag="entry"):
    """The fields that it shares with `Row` mean the same."""

    seq: Count | None = None
    at: Time | None = None
    agent: str | None = None
    when: datetime | None = None
    speaker: str | None = None
    meta: Any = None
    turn: str | None = None
    mail: dict[str, Any] | None = None
    reply: dict[str, Any] | None = None
    fingerprint: str | None = None
    nudged: bool = False
    summaries: Count | None = None
    model: str | None = None
    answers: Count | None = None
    measured: Measured | None = None
    aside: list[Path] | None = None
    held: list[str] | None = None
    retracted: bool = False
    redacted: bool = False
    erased_tokens: Annotated[int, msgspec.Meta(ge=0, le=2**28)] | None = None
    """What a redacted message weighed. The cuts in a context still depend on it."""
    native: dict[str, Any] | None = None
    message: Any


class SummaryLine(_Line, kw_only=True, tag="summary"):
    start: Count
    end: Count
    at: Time = 0
    model: str | None = None
    input_tokens: Count = 0
    output_tokens: Count = 0
    seconds: Time = 0
    identifiers: tuple[str, ...] = ()
    text: str


class End(_Line, kw_only=True, tag="end"):
    entries: Count
    summaries: Count


Line: TypeAlias = Header | EntryLine | SummaryLine | End

ROW_FIELDS = (
    "agent",
    "when",
    "speaker",
    "meta",
    "turn",
    "mail",
    "reply",
    "fingerprint",
    "nudged",
    "summaries",
    "model",
    "answers",
    "measured",
    "aside",
    "held",
    "redacted",
    "native",
)
"""What passes between a `Row` and an `EntryLine` as it is."""


def json_line(value: Any) -> bytes:
    return _UNSAFE.sub(lambda found: b"\\u%04x" % ord(found[0].decode()), encode(value)) + b"\n"
