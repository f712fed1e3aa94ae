"""What the processes did, recorded so that it outlives `kill -9`.

A call is two lines of JSON, one written before it starts and one after. Its outcome is `ok`, `fail`
(it says that it had no effect) or `unknown` (it may have had one, or the process died in it).
"""

import itertools
import json
import math
import os
import re
import time
import zlib
from contextlib import contextmanager
from dataclasses import dataclass, field

from memstore import Conflict, MailboxFull, TurnBusy, TurnLost, Unavailable

TAG = re.compile(r"\btag\d+x[0-9a-z]+")
"""Every message and mail holds one tag of its own, which starts with its session's number."""


def tag_in(value):
    found = TAG.search(json.dumps(value))
    return found and found[0]


def session_of(tag):
    return "s" + tag[3:].partition("x")[0]


def checksum(value):
    return zlib.crc32(json.dumps(value, sort_keys=True).encode())


def says_full(error):
    return "is full, so nothing was written" in str(error)


@dataclass
class Call:
    kind: str
    session: str = ""
    args: dict = field(default_factory=dict)
    began: float = 0
    ended: float = math.inf
    outcome: str = "unknown"
    value: object = None
    error: str = ""
    process: str = ""

    def overlaps(self, other):
        return self.began <= other.ended and other.began <= self.ended


class Recorder:
    """Threads may share one. The clock is the same in every process of a machine."""

    def __init__(self, path, first=0):
        self._file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        self._numbers = itertools.count(first)

    def _write(self, number, **fields):
        os.write(self._file, json.dumps([number, fields]).encode() + b"\n")

    @contextmanager
    def call(self, kind, session="", **args):
        """Record the block as one call. Set `value` on what it yields."""
        number, call = next(self._numbers), Call(kind)
        self._write(number, kind=kind, session=session, args=args, began=time.monotonic())
        try:
            yield call
        except Exception as error:
            refused = isinstance(error, Conflict | MailboxFull | TurnBusy | TurnLost)
            outcome = (
                "fail" if refused or (isinstance(error, Unavailable) and says_full(error)) else "unknown"
            )
            self._write(
                number, ended=time.monotonic(), outcome=outcome, error=f"{type(error).__name__}: {error}"
            )
            raise
        self._write(number, ended=time.monotonic(), outcome="ok", value=call.value)

    def close(self):
        os.close(self._file)


def read_calls(paths):
    calls = []
    for path in paths:
        fields = {}
        for line in path.read_bytes().split(b"\n")[:-1]:  # A kill may have cut the last line short.
            number, more = json.loads(line)
            fields.setdefault(number, {}).update(more)
        calls += [Call(**found, process=path.stem) for found in fields.values()]
    return sorted(calls, key=lambda call: call.began)
