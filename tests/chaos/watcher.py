"""A watcher process: it follows every session from its start, and writes down each event.

It hangs up at random, and resumes from its last cursor. So does the process that takes a killed one's place.
After SIGTERM it reads to the end.
"""

import asyncio
import json
import math
import os
import random
import time

from chaos import chat
from chaos.apis import close, done, next_of, run_clients
from chaos.history import checksum
from memstore import Unavailable
from memstore._watch.cursor import parse

_QUIET_SECONDS = 1


def read_notes(path):
    return list(map(json.loads, path.read_bytes().split(b"\n")[:-1])) if path.exists() else []


def note_of(event):
    note = {"kind": event.kind, "cursor": -1 if event.kind == "deleted" else event.cursor}
    if event.kind == "entry":
        entry = event.entry
        return note | {"seq": entry.seq, "mark": [entry.at, checksum(entry.message)]}
    if event.kind == "reset":
        cursor = parse(event.cursor)
        return note | {"position": cursor.position, "undone": cursor.retracted}
    if event.kind == "pending":
        return note | {"orders": [call["input"]["order"] for call in event.calls]}
    if event.kind in ("retracted", "redacted"):
        return note | {"start": event.start, "end": event.end}
    return note | {"text": event.text}


class Follower:
    def __init__(self, store, options, session_id):
        self._session = chat.open_session(store, session_id)
        self._random = random.Random(f"{options.seed}:{options.number}:{session_id}")
        self._sleep = asyncio.sleep if options.api == "asyncio" else time.sleep
        path = options.directory / f"watched-{session_id}-{options.api}.jsonl"
        self._cursor = next((note["cursor"] for note in reversed(read_notes(path)) if "cursor" in note), -1)
        self._file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        os.ftruncate(self._file, path.read_bytes().rfind(b"\n") + 1)  # A kill may have cut a line short.

    def _write(self, note):
        os.write(self._file, json.dumps(note | {"at": time.monotonic()}).encode() + b"\n")

    async def run(self, stopping):
        while not stopping.is_set():
            try:
                await self._follow(self._random.choice((1, 3, 30, 300)), _QUIET_SECONDS)
            except Unavailable:
                await done(self._sleep(0.05))
        await self._follow(math.inf, 0)

    async def _follow(self, most, timeout):
        self._write({"kind": "resumed"})
        events = self._session.watch(self._cursor, timeout)
        while most > 0 and (event := await next_of(events)):
            self._write(note := note_of(event))
            self._cursor, most = note["cursor"], most - 1
        await close(events)


def main(options):
    run_clients(options, lambda store: [Follower(store, options, id) for id in options.watched])
