"""What Redis and the archive hold of a session, read by `docs/keys.md` and not through memstore."""

import json
import time
from dataclasses import dataclass, field

from cryptography.exceptions import InvalidTag
from redis.client import NEVER_DECODE
from zstandard import ZstdError

from chaos.check_live import orders_in
from chaos.history import TAG, checksum, tag_in
from chaos.storage import DataKey

_RECENT = 20  # More messages than the newest rounds, which are never summarised, can hold.
_AT_ONE_MOMENT = """
local function list(key) return redis.call('LRANGE', key, 0, -1) end
local function hash(key) return redis.call('HGETALL', key) end
return {hash(KEYS[1]), hash(KEYS[2]), list(KEYS[3]), list(KEYS[4]), list(KEYS[5])}
"""


@dataclass
class Stored:
    rows: list = field(default_factory=list)
    """The log's entries, each with its `tag` and `mark` added, whether it is `live` (not undone), and
    whether its text `was_live`."""
    summaries: list = field(default_factory=list)
    """In these and in the rows, `at` is by the clock of the recorded calls."""
    waiting: list = field(default_factory=list)
    """(recipient, tag, id) for each mail in a mailbox or among the dead letters."""
    held: dict = field(default_factory=dict)
    """The stage of each order whose refund was held back, and has no outcome yet."""
    usage: dict = field(default_factory=dict)
    """For a talker's session, what `status` reports."""
    watched: dict = field(default_factory=dict)
    """Each watcher's notes."""
    objects: list = field(default_factory=list)
    """The paths of those that Redis lists, for rows."""
    needed_objects: list = field(default_factory=list)
    """Those that a read needs. Redis itself has what replaces a redacted row."""
    summary_objects: list = field(default_factory=list)
    archived_tags: dict = field(default_factory=dict)
    """The object that has each."""
    damage: list = field(default_factory=list)
    plain_values: int = 0
    wrapped_by: int | None = None
    """The place of the key that opens its data key."""

    def is_behind(self, threshold):
        folded = self.summaries[-1]["end"] if self.summaries else 0
        tail = [row["tokens"] for row in self.rows[folded:] if row["live"]]
        return sum(tail) >= threshold and len(tail) > _RECENT


def _raw(client, *command):
    return client.execute_command(*command, **{NEVER_DECODE: True})


def _pairs(flat):
    return {name.decode(): value for name, value in zip(flat[::2], flat[1::2], strict=True)}


def _read_objects(stored, session_id, folder, records, patches, storage, key):
    """Gives their rows, with None for each that cannot be read."""
    rows = []
    for record in records:
        name = record.decode().partition(" ")[2]
        start, stop = map(int, name.split("-")[:2])
        stored.objects.append(path := f"{folder}/{name}")
        if any(str(seq) not in patches for seq in range(start, stop)):
            stored.needed_objects.append(path)
        try:
            header, *lines = storage.lines_of(path, key)
        except (OSError, ZstdError, InvalidTag) as error:
            stored.damage.append(f"{path} cannot be read: {type(error).__name__}")
            rows += [None] * (stop - start)
            continue
        expected = {"format": 1, "session": session_id, "start": len(rows), "stop": len(rows) + len(lines)}
        if json.loads(header) != expected or (start, stop) != (expected["start"], expected["stop"]):
            stored.damage.append(f"{path} has {header} in place of {expected}")
        stored.plain_values += not path.endswith(".sealed")
        stored.archived_tags |= dict.fromkeys(TAG.findall(b" ".join(lines).decode()), path)
        rows += map(json.loads, lines)
    return rows


def _join(stored, listed, archived, state):
    """The list's rows, with those that it lacks from the objects. Where both have one, they must agree."""
    kept, away = (int(state.get(name, 0)) for name in ("kept", "away"))
    rows = listed[:kept] + (archived + [None] * (kept + away))[kept : kept + away] + listed[kept:]
    for seq, (row, copy) in enumerate(zip(rows, archived, strict=False)):
        if copy and row != copy:
            stored.damage.append(f"entry {seq} is {row} in Redis, and {copy} in the archive")
    unreadable = {"at": 0, "tokens": 0, "message": {"role": "user", "content": "Unreadable."}}
    return [row or unreadable | {"seq": seq} for seq, row in enumerate(rows)]


def read_session(client, session_id, storage):
    base, stored = f"memstore:{{{session_id}}}:", Stored()
    keys = [base + name for name in ("state", "patches", "messages", "objects", "summaries")]
    state, patches, listed, records, summaries = _raw(client, "EVAL", _AT_ONE_MOMENT, len(keys), *keys)
    state, patches = _pairs(state), _pairs(patches)
    key = DataKey(session_id, state.get("data_key"), storage.keys)

    def read(value):
        return json.loads(key.opened(value))

    def read_summary(value):
        if b"\xff" in value or b"\xfe" not in value:
            return read(value)
        path = (state["archive"] + b"/" + value.partition(b"\xfe")[2]).decode()
        stored.summary_objects.append(path)
        stored.plain_values += not path.endswith(".sealed")
        return json.loads(storage.lines_of(path, key)[1])

    def read_mails(name):
        for id, fields in _raw(client, "XRANGE", base + name, "-", "+"):
            yield id.decode(), fields, tag_in(key.opened(fields[b"body"]).decode())

    archived = _read_objects(
        stored, session_id, state.get("archive", b"").decode(), records[1:], patches, storage, key
    )
    for seq in filter(str.isdigit, patches):
        archived[int(seq)] = read(patches[seq])
    runs = map(json.loads, client.zrange(base + "retractions", 0, -1))
    retracted = {seq for run in runs for seq in range(run["start"], run["end"])}
    for seq, row in enumerate(_join(stored, list(map(read, listed)), archived, state)):
        row |= {"tag": tag_in(row["message"]), "mark": [row["at"], checksum(row["message"])]}
        stored.rows.append(row | {"was_live": "live" in row, "live": seq not in retracted})
    for seq, place, stage, _ in (record.split(" ", 3) for record in client.hvals(base + "calls")):
        for order in orders_in(stored.rows[int(seq)])[int(place) :][:1]:
            stored.held[order] = stage
    stored.summaries += map(read_summary, summaries)
    ahead = time.time() - time.monotonic()
    for entry in stored.rows + stored.summaries:
        entry["at"] -= ahead
    for agent in client.hkeys(base + "agents"):
        stored.waiting += [(agent, tag, id) for id, _, tag in read_mails(f"mail:{agent}")]
    stored.waiting += [
        (mail[b"mailbox"].decode(), tag, mail[b"id"].decode()) for _, mail, tag in read_mails("dead")
    ]
    stored.plain_values += key.plain_values
    stored.wrapped_by = key.wrapped_by
    return stored
