"""Records format 2 with every feature. Run `PYTHONPATH=tests python -m compatibility.record_2`, never again
once it is released."""

import contextlib
import gzip
import itertools
import json
import socket
import tempfile
from pathlib import Path

import redis

from compatibility.record import as_json, commands_for
from memstore import MemStore
from memstore._redis import scripts
from memstore._sessions import undo
from support.everything import MARK, SETTINGS, read_everything, use_everything
from support.messages import chat
from support.servers import RedisServer
from support.steps import dying_at
from support.storage import KEY

FOLDER = Path(__file__).with_name("format-2")


def shown(found):
    """What `read_everything` found, in the terms that every release has."""
    sessions = {
        id: {
            "messages": [entry.message for entry in entries[:100]],
            "count": len(entries),
            "undone": [entry.seq for entry in entries if entry.retracted or entry.redacted],
            "notes": [pins, reminder, [summary.text for summary in summaries]],
        }
        for id in ("all", "asks", "talks", "fork", "imported")
        for entries, (pins, reminder, summaries), _ in [found[id]]
    }
    rest = {name: found[name] for name in ("pins", "file", "titles", "hits", "waiting")}
    return json.loads(json.dumps(sessions | rest | {"dead": [mail.body for mail in found["dead"]]}))


def main():
    socket.gethostname = lambda: "host"
    FOLDER.mkdir()
    settings = {"archive_url": (FOLDER / "archive").as_uri()}
    with (
        tempfile.TemporaryDirectory() as directory,
        contextlib.chdir(directory),
        RedisServer(directory) as server,
        MemStore(server.url, **SETTINGS, **settings) as plain,
        MemStore(server.url, encryption_keys=[KEY], **SETTINGS, **settings) as keyed,
        redis.Redis.from_url(server.url) as db,
    ):
        live = []
        use_everything(server.url, lambda: live.extend(_new(db, live)), **settings)
        plain.session("imported").archive()
        plain._driver.run(undo.redact(plain.session("imported")._handle, 3))  # It is cut short.
        keyed.session("fork").append(f"Sealed {MARK}.")
        keyed.session("fork").archive()
        keyed.session("all").pin("sealed", MARK)
        keyed.owner("ada").pin("sealed", MARK)
        keyed._driver.run(scripts.index_lock(keyed.session("talks")._handle, holder="host:1 a", ms=60_000))
        list(plain.session("unborn").watch(timeout=0))
        found = shown(read_everything(server.url, encryption_keys=[KEY], **settings))
        for steps in itertools.count():
            with dying_at(plain, steps):
                plain.session("large").append(*chat(1001, filler=0))
            if db.exists("memstore:{large}:bulk"):
                break
        for key in db.scan_iter("memstore:{large}:staging*"):
            db.delete(key)
        commands = live + [command for key in sorted(db.scan_iter()) for command in commands_for(db, key)]
    lines = [json.dumps([*map(as_json, command)], ensure_ascii=False) + "\n" for command in commands]
    (FOLDER / "dump.jsonl.gz").write_bytes(gzip.compress("".join(lines).encode(), mtime=0))
    (FOLDER / "found.json").write_text(json.dumps(found) + "\n")


def _new(db, live):
    """A session whose writer died in mid-reply."""
    if live or not db.exists("memstore:{talks}:live"):
        return []
    commands = (command for key in db.scan_iter("memstore:{talks}:*") for command in commands_for(db, key))
    return [(name, key.replace(b"{talks}", b"{died}"), *rest) for name, key, *rest in commands]


if __name__ == "__main__":
    main()
