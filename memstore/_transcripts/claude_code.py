"""The live branch of a Claude Code transcript.

The file is a tree of events, and its live leaf is known only at the end. So the events wait in a
temporary SQLite database, which keeps memory flat.
"""

import json
import re
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from datetime import UTC, datetime
from typing import Any

from memstore._errors import InvalidMessage
from memstore._messages.blocks import THINKING, blocks_of, blocks_of_type
from memstore._transcripts.records import Record

_NOT_SPEECH = re.compile(
    r"\s*<(command-(name|message|args)|local-command-(stdout|stderr|caveat)|bash-(input|stdout|stderr))>"
)
# Thinking is bound to Claude Code's own system prompt and tools, so no request of ours may match it.
_FOREIGN = "claude-code"

_SCHEMA = """
PRAGMA journal_mode = OFF;
CREATE TABLE events (
    n INTEGER PRIMARY KEY, uuid TEXT UNIQUE, parent TEXT, is_root, sidechain, spoken,
    reply TEXT,    -- The reply that this line is part of.
    answers TEXT,  -- The reply whose calls this line answers.
    depth INTEGER  -- Steps back from the live leaf, for the events on its chain.
);
CREATE TABLE bodies (n INTEGER PRIMARY KEY, body);
CREATE TABLE calls (id TEXT PRIMARY KEY, reply TEXT);
CREATE INDEX by_reply ON events (reply);
CREATE INDEX by_answers ON events (answers);
CREATE INDEX by_depth ON events (depth);
"""


def live_branch(events: Iterable[Record]) -> Iterator[Record]:
    """Gives entries: a `message`, with its time and a reply's other fields."""
    # Under asyncio, each step may run on another thread.
    with closing(sqlite3.connect("", check_same_thread=False)) as db:
        try:
            db.executescript(_SCHEMA)
            for n, record in enumerate(events):
                _store(db, n, record)
            _mark_chain(db)
            yield from _entries(db)
        except sqlite3.OperationalError as error:
            raise OSError(f"the temporary folder cannot be used ({error}); set TMPDIR") from None


def _key(value: Any) -> str | None:
    return None if value is None else ascii(value)


def _is_spoken(where: str, event: dict[str, Any]) -> bool:
    if not isinstance(event.get("type"), str):
        raise InvalidMessage(f"{where} has no type, unlike the Claude Code events before it; remove it")
    if event["type"] not in ("user", "assistant"):
        return False
    message = event.get("message")
    if not isinstance(message, dict) or not isinstance(message.get("content"), str | list):
        raise InvalidMessage(f"{where} is a Claude Code event with no message content; mend or remove it")
    if event["type"] == "assistant":
        return not event.get("isApiErrorMessage") and message.get("model") != "<synthetic>"
    if blocks_of_type(message, "tool_result"):
        return True
    return not event.get("isMeta") and not all(
        _NOT_SPEECH.match(str(block.get("text"))) for block in blocks_of(message)
    )


def _store(db: sqlite3.Connection, n: int, record: Record) -> None:
    where, event = record
    spoken, reply, answers = _is_spoken(where, event), None, None
    message = event["message"] if spoken else {}
    if spoken and event["type"] == "assistant":
        reply = _key(message.get("id") or n)
    for result in blocks_of_type(message, "tool_result"):
        found = db.execute("SELECT reply FROM calls WHERE id = ?", [_key(result.get("tool_use_id"))])
        answers = answers or next(found, [None])[0]
    parent = event.get("parentUuid") or event.get("logicalParentUuid")
    is_root = "parentUuid" in event and not parent and event.get("subtype") != "compact_boundary"
    row = (n, _key(event.get("uuid")), _key(parent), is_root, bool(event.get("isSidechain")), spoken)
    # A resumed session may repeat its earlier lines.
    added = db.execute("INSERT OR IGNORE INTO events VALUES (?,?,?,?,?,?,?,?,NULL)", (*row, reply, answers))
    if added.rowcount and spoken:
        kept = {name: event.get(name) for name in ("type", "message", "timestamp", "isCompactSummary")}
        db.execute("INSERT INTO bodies VALUES (?, ?)", (n, json.dumps([where, kept])))
        for call in blocks_of_type(message, "tool_use"):
            db.execute("REPLACE INTO calls VALUES (?, ?)", (_key(call.get("id")), reply))


def _mark_chain(db: sqlite3.Connection) -> None:
    """The leaf is the last thing said: a shell command after it may hang from a much older event."""
    select = "SELECT n, parent, is_root, sidechain FROM events WHERE "
    event = db.execute(select + "spoken ORDER BY sidechain, n DESC LIMIT 1").fetchone()
    depth = 0
    while event:
        n, parent, is_root, sidechain = event
        db.execute("UPDATE events SET depth = ? WHERE n = ?", (depth, n))
        if is_root:
            return
        depth += 1
        # Where the chain is broken or loops, the line before is the best guess.
        event = (
            db.execute(select + "uuid = ? AND +depth IS NULL", [parent]).fetchone()
            or db.execute(
                select + "n < ? AND sidechain = ? AND spoken AND +depth IS NULL ORDER BY n DESC LIMIT 1",
                (n, sidechain),
            ).fetchone()
        )


def _take(db: sqlite3.Connection, column: str, value: Any) -> list[tuple[bool, Record]]:
    """Lines that have not been given yet, in file order, each with whether it is on the chain."""
    query = f"SELECT n, depth, body FROM events JOIN bodies USING (n) WHERE events.{column} = ? ORDER BY n"
    rows = db.execute(query, [value]).fetchall()
    db.executemany("DELETE FROM bodies WHERE n = ?", [row[:1] for row in rows])
    return [(depth is not None, Record(*json.loads(body))) for _, depth, body in rows]


def _entries(db: sqlite3.Connection) -> Iterator[Record]:
    has_history = False
    for n, reply in db.execute("SELECT n, reply FROM events WHERE depth >= 0 AND spoken ORDER BY depth DESC"):
        lines = [line for _, line in (_take(db, "reply", reply) if reply else _take(db, "n", n))]
        # A compaction's summary only repeats the history, if the file has that.
        if lines and not (has_history and lines[0].value["isCompactSummary"]):
            has_history = True
            yield _entry(lines)
        if lines and reply:
            yield from _results(_take(db, "answers", reply))


def _results(lines: list[tuple[bool, Record]]) -> Iterator[Record]:
    """Parallel results hang beside the chain. One that the chain also has is from a branch that was left."""

    def calls(line: Record) -> set[str | None]:
        return {
            _key(block.get("tool_use_id")) for block in blocks_of_type(line.value["message"], "tool_result")
        }

    answered = {call for on_chain, line in lines if on_chain for call in calls(line)}
    for on_chain, line in lines:
        if on_chain or not calls(line) <= answered:
            yield _entry([line])


def _entry(lines: list[Record]) -> Record:
    where, event = lines[0]
    message = {"role": event["type"], "content": event["message"]["content"]}
    entry: dict[str, Any] = {"message": message, "at": _seconds(event["timestamp"])}
    if event["type"] == "assistant":
        message["content"] = [block for line in lines for block in blocks_of(line.value["message"])]
        entry["reply"] = {
            name: value
            for line in lines
            for name, value in line.value["message"].items()
            if name not in ("type", "role", "content") and value is not None
        }
        entry["fingerprint"] = _FOREIGN if blocks_of_type(message, *THINKING) else None
    return Record(where, entry)


def _seconds(timestamp: Any) -> float | None:
    try:
        moment = datetime.fromisoformat(timestamp)
    except (TypeError, ValueError):
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
