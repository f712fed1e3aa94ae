"""A session as something to read. No message can pass for a heading, or bring in HTML or an image."""

import re
from datetime import UTC, datetime, tzinfo

from memstore._messages.blocks import THINKING, Block, blocks_of
from memstore._messages.text import block_text
from memstore._redis.rows import Row

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_ACTIVE = re.compile(r"<[A-Za-z/!?]|!\[|\]:|\]\((?!https?://)")


def title(session_id: str) -> bytes:
    return _encoded(f"# Session {_code(session_id)}\n")


def time_text(when: datetime, zone: tzinfo | None) -> str:
    """In `zone`, with its name, or else in local time. One that would leave the calendar keeps its offset."""
    try:
        moved = when.astimezone(zone)
    except (OverflowError, ValueError, OSError):
        return when.isoformat(" ", "seconds")
    return moved.replace(tzinfo=None).isoformat(" ", "seconds") + (f" {moved.tzname()}" if zone else "")


def section(row: Row) -> bytes:
    blocks = blocks_of(row.message)
    who = row.message["role"].capitalize()
    if row.mail:
        who = f"Mail from {_code(row.mail['sender'])} to {_code(row.mail['to'])}"
    elif blocks and all(block["type"] == "tool_result" for block in blocks):
        who = "Tool"
    elif name := row.speaker or row.agent:
        who += f" {_code(name)}"
    heading = f"## {row.seq}. {who}, {time_text(row.entry().when, UTC)}"
    return _encoded("".join(f"\n{part}\n" for part in (heading, *map(_block, blocks)) if part))


def _block(block: Block) -> str:
    text = block_text(block).replace("\r\n", "\n").strip("\n")
    if block["type"] in THINKING or not text.strip():
        return ""
    if block["type"] == "text" and not _ACTIVE.search(text):
        return "> " + text.replace("\n", "\n> ")  # The quotation also ends any fence that was left open.
    fence = _fence(text, 3)
    return f"{fence}\n{text}\n{fence}"


def _fence(text: str, least: int) -> str:
    return "`" * max(least, 1 + max(map(len, re.findall("`+", text)), default=0))


def _code(name: str) -> str:
    fence = _fence(name, 1)
    return f"{fence} {name} {fence}" if "`" in name else f"`{name}`"


def _encoded(text: str) -> bytes:
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text).encode()
