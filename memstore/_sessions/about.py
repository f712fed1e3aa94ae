"""A session's title and `meta`, and what a list of sessions shows of it."""

import base64
import contextlib
import enum
import re
from collections.abc import Iterable, Mapping
from typing import Any

from memstore._checks import check_text
from memstore._errors import CannotOpen, InvalidArgument, Unavailable
from memstore._messages.blocks import blocks_of, is_prompt
from memstore._messages.text import json_text
from memstore._messages.validate import decode, to_json
from memstore._redis import scripts
from memstore._redis.effects import Op
from memstore._redis.rows import Row
from memstore._redis.state import OPENING_WITHIN
from memstore._sessions.handle import Handle
from memstore._sessions.log import Scan, read_about
from memstore._values import SessionInfo

MAX_TITLE_LENGTH, MAX_META_BYTES = 1000, 2**16
_OPENING_LENGTH = 80
_WORD = re.compile(r"[^\s\x00-\x1f\x7f-\x9f]{1,200}")


class Unchanged(enum.Enum):
    """The default of an argument for which None has a meaning."""

    UNCHANGED = enum.auto()

    def __repr__(self) -> str:
        return "..."


UNCHANGED = Unchanged.UNCHANGED


def stored_fields(title: object, meta: object) -> dict[str, str]:
    """Of the hash `about`. One that is to be removed is empty."""
    fields = {}
    if title is not UNCHANGED:
        fields["title"] = "" if title in (None, "") else check_text("the title", title, MAX_TITLE_LENGTH)
    if meta is not UNCHANGED:
        encoded = b"" if meta is None else to_json(meta, "meta")[1]
        if len(encoded) > MAX_META_BYTES:
            raise InvalidArgument(
                f"meta has {len(encoded):,} bytes, over the limit of 64 KiB; keep less in it"
            )
        fields["meta"] = encoded.decode()
    return fields


def title_and_meta(notes: Mapping[str, Any]) -> tuple[str | None, Any]:
    about = notes.get("about", {})
    return about.get("title"), decode(about.get("meta", "null"))


def update(handle: Handle, title: object, meta: object) -> Op[None]:
    if not (fields := stored_fields(title, meta)):
        raise InvalidArgument("update() was given nothing to change; give title or meta")
    yield from scripts.set_about(handle, *map(str.encode, fields.values()), fields=list(fields))


def cursor_at(score: str, session_id: str) -> str:
    return base64.urlsafe_b64encode(f"{float(score)} {session_id}".encode()).decode().rstrip("=")


def place_of(cursor: object) -> tuple[str, str]:
    with contextlib.suppress(TypeError, ValueError):
        given = base64.urlsafe_b64decode(cursor + "==").decode()  # type: ignore[operator]
        if found := re.fullmatch(r"([0-9]{1,12}(?:\.[0-9]{1,12})?) (.+)", given):
            return found[1], found[2]
    raise InvalidArgument(f"before must be the cursor of a SessionInfo, not {cursor!r:.80}")


def info(handle: Handle) -> Op[SessionInfo]:
    if (found := (yield from describe(handle))) is None:
        raise handle.not_found()
    return found


def describe(handle: Handle, score: str | None = None) -> Op[SessionInfo | None]:
    """`score` is its place in a list, which on a Cluster may lag behind its last write."""
    if (found := (yield from read_about(handle))) is None:
        return None
    about, rows = found
    title = about.title or about.opening[1:] or _opening_in(rows)
    if not (title or about.opening) and about.length > len(rows):
        with contextlib.suppress(Unavailable, CannotOpen):  # A title is not worth failing for the archive.
            title = yield from keep_opening(handle, about.stamp)
    score = score or about.updated
    return SessionInfo(
        id=handle.id,
        title=title,
        meta=decode(about.meta or b"null"),
        updated_at=float(score),
        cursor=cursor_at(score, handle.id),
    )


def keep_opening(handle: Handle, stamp: str) -> Op[str]:
    """Finds it. The rows may be large or archived, so the outcome is kept."""
    scan, title, seen = Scan(handle, length=1), "", 0
    while not title and seen < OPENING_WITHIN:
        if (rows := (yield from scan.live_rows())) is None:
            return ""
        title, seen = _opening_in(rows[: OPENING_WITHIN - seen]), seen + len(rows)
    with contextlib.suppress(Unavailable):  # A full Redis can still be read.
        yield from scripts.set_opening(handle, title.encode(), stamp=stamp, patient=False)
    return title


def _opening_in(rows: Iterable[Row]) -> str:
    """The first words that a user wrote, on one line."""
    for row in rows:
        if is_prompt(row.message) and not (row.mail or row.redacted):
            texts = (
                json_text(block.get("text") or "")
                for block in blocks_of(row.message)
                if block["type"] == "text"
            )
            title = ""
            for word in (found[0] for text in texts for found in _WORD.finditer(text)):
                if len(longer := f"{title} {word}".lstrip()) > _OPENING_LENGTH:
                    return title if 2 * len(title) > _OPENING_LENGTH else longer[:_OPENING_LENGTH].rstrip()
                title = longer
            if title:
                return title
    return ""
