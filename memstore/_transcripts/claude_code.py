"""The live branch of a Claude Code transcript.

The file is a tree of events, and its live leaf is known only at the end. So the events wait in a
temporary SQLite database, which keeps memory flat.
"""

import json
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from datetime import UTC, datetime
from typing import Any

from memstore._messages.blocks import THINKING, blocks_of, blocks_of_type
from memstore._transcripts.claude_events import Events, Kind
from memstore._transcripts.omissions import ABANDONED, BRIDGED, COMMANDS, SUBAGENTS, SUMMARIES, Omissions
from memstore._transcripts.records import Record

# Thinking is bound to Claude Code's own system prompt and tools, so no request of ours may match it.
_FOREIGN = "claude-code"

_SCHEMA = """
PRAGMA journal_mode = OFF;
CREATE TABLE events (
    n INTEGER PRIMARY KEY, uuid TEXT UNIQUE, parent TEXT, is_root, sidechain, spoken,
    is_linked,     -- Whether it should have a parent. The lines of stream-json have none.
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


def live_branch(records: Iterable[Record], omissions: Omissions) -> Iterator[Record]:
    """Gives entries: a `message`, with its time and a reply's other fields."""
    # Under asyncio, each step may run on another thread.
    with closing(sqlite3.connect("", check_same_thread=False)) as db:
        try:
            db.executescript(_SCHEMA)
            _store_all(db, records, omissions)
            is_subagents = _mark_chain(db, omissions)
            yield from _entries(db, is_subagents, omissions)
            _count_the_rest(db, is_subagents, omissions)
        except sqlite3.OperationalError as error:
            raise OSError(f"the temporary folder cannot be used ({error}); set TMPDIR") from None


def _key(value: Any) -> str | None:
    return None if value is None else ascii(value)


def _store_all(db: sqlite3.Connection, records: Iterable[Record], omissions: Omissions) -> None:
    events = Events(omissions)
    for n, record in enumerate(records):
        # A resumed session may repeat its earlier lines.
        if db.execute("SELECT 1 FROM events WHERE uuid = ?", [_key(record.value.get("uuid"))]).fetchone():
            continue
        kind, event = events.read(record)
        _store(db, n, Record(record.where, event), kind)
        if (task := events.task_shown_by(n, kind, event)) is not None:
            db.execute("UPDATE events SET spoken = 1 WHERE n = ?", [task])
    events.end()


def _store(db: sqlite3.Connection, n: int, record: Record, kind: Kind) -> None:
    where, event = record
    spoken, reply, answers = kind is Kind.SPEECH, None, None
    message = event["message"] if spoken else {}
    if spoken and event["type"] == "assistant":
        reply = _key(message.get("id") or n)
    for result in blocks_of_type(message, "tool_result"):
        found = db.execute("SELECT reply FROM calls WHERE id = ?", [_key(result.get("tool_use_id"))])
        answers = answers or next(found, [None])[0]
    parent = event.get("parentUuid") or event.get("logicalParentUuid")
    is_root = "parentUuid" in event and not parent and event.get("subtype") != "compact_boundary"
    sidechain = bool(event.get("isSidechain") or event.get("parent_tool_use_id"))
    row = (n, _key(event.get("uuid")), _key(parent), is_root, sidechain, spoken, "parentUuid" in event)
    db.execute("INSERT INTO events VALUES (?,?,?,?,?,?,?,?,?,NULL)", (*row, reply, answers))
    if spoken or kind is Kind.COMMAND:
        kept = {name: event.get(name) for name in ("type", "message", "timestamp", "isCompactSummary")}
        db.execute("INSERT INTO bodies VALUES (?, ?)", (n, json.dumps([where, kept])))
        for call in blocks_of_type(message, "tool_use"):
            db.execute("REPLACE INTO calls VALUES (?, ?)", (_key(call.get("id")), reply))


def _mark_chain(db: sqlite3.Connection, omissions: Omissions) -> bool:
    """Says whether the chain is a subagent's, as it is in a file with nothing else.

    The leaf is the last thing said: a shell command after it may hang from a much older event.
    """
    select = "SELECT n, parent, is_root, is_linked, sidechain FROM events WHERE "
    event = db.execute(select + "spoken ORDER BY sidechain, n DESC LIMIT 1").fetchone()
    depth, is_subagents = 0, bool(event and event[-1])
    while event:
        n, parent, is_root, is_linked, _ = event
        db.execute("UPDATE events SET depth = ? WHERE n = ?", (depth, n))
        if is_root:
            break
        depth += 1
        if not (event := db.execute(select + "uuid = ? AND +depth IS NULL", [parent]).fetchone()):
            # Where the chain is broken or loops, the line before is the best guess.
            before = "n < ? AND sidechain = ? AND spoken AND +depth IS NULL ORDER BY n DESC LIMIT 1"
            event = db.execute(select + before, (n, is_subagents)).fetchone()
            omissions.add(BRIDGED, bool(event and is_linked))
    return is_subagents


def _take(db: sqlite3.Connection, column: str, value: Any) -> list[tuple[bool, Record]]:
    """Lines that have not been given yet, in file order, each with whether it is on the chain."""
    query = f"SELECT n, depth, body FROM events JOIN bodies USING (n) WHERE events.{column} = ? ORDER BY n"
    rows = db.execute(query, [value]).fetchall()
    db.executemany("DELETE FROM bodies WHERE n = ?", [row[:1] for row in rows])
    return [(depth is not None, Record(*json.loads(body))) for _, depth, body in rows]


def _entries(db: sqlite3.Connection, is_subagents: bool, omissions: Omissions) -> Iterator[Record]:
    has_history = False
    chain = "SELECT n, reply FROM events WHERE depth >= 0 AND spoken AND sidechain = ? ORDER BY depth DESC"
    for n, reply in db.execute(chain, [is_subagents]):
        if not (lines := [line for _, line in (_take(db, "reply", reply) if reply else _take(db, "n", n))]):
            continue
        if has_history and lines[0].value["isCompactSummary"]:
            omissions.add(SUMMARIES)
        else:
            has_history = True
            yield _entry(lines)
        if reply:
            yield from _results(_take(db, "answers", reply), omissions)


def _count_the_rest(db: sqlite3.Connection, is_subagents: bool, omissions: Omissions) -> None:
    query = "SELECT spoken, sidechain, COUNT(*) FROM events JOIN bodies USING (n) GROUP BY 1, 2"
    for spoken, sidechain, count in db.execute(query):
        omissions.add(SUBAGENTS if sidechain != is_subagents else ABANDONED if spoken else COMMANDS, count)


def _results(lines: list[tuple[bool, Record]], omissions: Omissions) -> Iterator[Record]:
    """Parallel results hang beside the chain. One that the chain also has is from a branch that was left."""

    def calls(line: Record) -> set[str | None]:
        return {
            _key(block.get("tool_use_id")) for block in blocks_of_type(line.value["message"], "tool_result")
        }

    answered = {call for on_chain, line in lines if on_chain for call in calls(line)}
    for on_chain, line in lines:
        if on_chain or not calls(line) <= answered:
            yield _entry([line])
        else:
            omissions.add(ABANDONED)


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
