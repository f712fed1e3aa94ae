"""Who said an entry and on what day, as a model is told."""

import json
import re
from collections.abc import Callable
from datetime import UTC, datetime

from memstore._checks import check_name
from memstore._errors import InvalidArgument
from memstore._messages.blocks import Message, blocks_of_type
from memstore._values import Entry

_UNDATED = datetime.fromtimestamp(0, UTC)  # Messages in a plain list have no time.
_WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
_PLAIN_NAME = re.compile(
    r"(?!(?:user|assistant|system|tool|mail)(?: |$))\w[\w.'-]*+(?>(?: [\w.'-]++)*)", re.I
)


def day(entry: Entry) -> str | None:
    """In the time zone that it was said in. The weekday is what gives "last Friday" a date."""
    when = entry.when
    return None if when == _UNDATED else f"{_WEEKDAYS[when.weekday()]} {when.date().isoformat()}"


def inert(name: str) -> str:
    """A name on one line, in quotes if it could pass for a role or for the end of a label."""
    return name if _PLAIN_NAME.fullmatch(name) else json.dumps(" ".join(name.split()), ensure_ascii=False)


def name_in(message: Message) -> str | None:
    """The `name` with which Chat Completions tells apart those who share a role, if it can be a speaker."""
    try:
        return check_name("name", message.get("name"))
    except InvalidArgument:
        return None


def author(entry: Entry, spell: Callable[[str], str] = inert) -> str:
    """Who wrote the entry's own words."""
    if entry.mail:
        return f"mail from {spell(entry.mail['sender'])}"
    role: str = entry.message["role"]
    name = entry.speaker or (entry.agent if role == "assistant" else None)
    return spell(name) if name else role


def source(entry: Entry, spell: Callable[[str], str] = inert) -> str:
    """Its author, or "tool" for a tool's result."""
    return "tool" if blocks_of_type(entry.message, "tool_result") else author(entry, spell)
