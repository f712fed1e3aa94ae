"""What MEMSTORE_TEST_STORAGE does: `sealed`, `archived` or `both`."""

import os
from pathlib import Path

from memstore._redis.executor import Executor
from memstore._sessions.archiving import archive_now
from memstore._sessions.handle import Handle
from memstore._storage import places

STORAGE = os.environ.get("MEMSTORE_TEST_STORAGE", "plain")
MODES = {"plain": (), "sealed": ("sealed",), "archived": ("archived",), "both": ("sealed", "archived")}[
    STORAGE
]
KEY, OTHER_KEY = "A" * 43 + "=", "B" * 42 + "A="
_LINES = Path(__file__).with_name("plain_only.txt").read_text().splitlines()
SKIPPED = {
    line.split()[1] for line in _LINES if line[:1].isalpha() and {*line.split()[0].split(",")} & {*MODES}
}
_ADDS_ROWS = {"log/append.lua", "turns/turn_begin.lua", "mail/mail_deliver.lua", "sessions/install.lua"}


class _WithoutSyncing:
    fsync = staticmethod(lambda descriptor: None)

    def __getattr__(self, name):
        return getattr(os, name)


def turn_on(monkeypatch, folder):
    if "sealed" in MODES:
        monkeypatch.setenv("MEMSTORE_ENCRYPTION_KEYS", KEY)
    if "archived" in MODES:
        monkeypatch.setenv("MEMSTORE_ARCHIVE_URL", folder.as_uri())
        monkeypatch.setattr(places, "os", _WithoutSyncing())
        monkeypatch.setattr(Executor, "run", _archiving_after(Executor.run))


def _archiving_after(run):
    """In this process, every write of rows is followed by archiving them all. Every third is then woken."""

    def run_and_archive(executor, target, call, writer=None):
        answer = yield from run(executor, target, call, writer)
        if call.contract.path in _ADDS_ROWS and answer[0] == b"ok" and executor.archive.url:
            moved = yield from archive_now(Handle(target.backend, target.id))
            target.writes = getattr(target, "writes", 0) + 1
            target.is_asleep = bool(moved) and target.writes % 3 == 0
        return answer

    return run_and_archive


def raw(db):
    """Every key's values, joined. A dump may be compressed."""
    reads = {
        "string": ["GET"],
        "hash": ["HGETALL"],
        "list": ["LRANGE", 0, -1],
        "stream": ["XRANGE", "-", "+"],
    }
    return {
        key: repr(db.execute_command(read[0], key, *read[1:], NEVER_DECODE=True)).encode()
        for key in db.scan_iter()
        if (read := reads.get(db.type(key)))
    }
