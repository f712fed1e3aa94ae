"""What Redis holds of a session, read by `docs/keys.md` and not through memstore."""

import json
import time
from dataclasses import dataclass, field

from chaos.check_live import orders_in
from chaos.history import checksum, tag_in

_RECENT = 20  # More messages than the newest rounds, which are never summarised, can hold.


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

    def is_behind(self, threshold):
        folded = self.summaries[-1]["end"] if self.summaries else 0
        tail = [row["tokens"] for row in self.rows[folded:] if row["live"]]
        return sum(tail) >= threshold and len(tail) > _RECENT


def read_session(client, session_id):
    base, stored = f"memstore:{{{session_id}}}:", Stored()
    runs = map(json.loads, client.zrange(base + "retractions", 0, -1))
    retracted = {seq for run in runs for seq in range(run["start"], run["end"])}
    for seq, row in enumerate(map(json.loads, client.lrange(base + "messages", 0, -1))):
        row |= {"tag": tag_in(row["message"]), "mark": [row["at"], checksum(row["message"])]}
        stored.rows.append(row | {"was_live": "live" in row, "live": seq not in retracted})
    for seq, place, stage, _ in (record.split(" ", 3) for record in client.hvals(base + "calls")):
        stored.held[orders_in(stored.rows[int(seq)])[int(place)]] = stage
    stored.summaries += map(json.loads, client.lrange(base + "summaries", 0, -1))
    ahead = time.time() - time.monotonic()
    for entry in stored.rows + stored.summaries:
        entry["at"] -= ahead
    for agent in client.hkeys(base + "agents"):
        stored.waiting += [(agent, tag_in(mail), id) for id, mail in client.xrange(f"{base}mail:{agent}")]
    stored.waiting += [
        (mail["mailbox"], tag_in(mail), mail["id"]) for _, mail in client.xrange(base + "dead")
    ]
    return stored
