"""Checks a session's held calls against its log and its state. `include/calls.lua` writes them."""

import re
from functools import partial

from memstore._admin.findings import Finding, mendable
from memstore._messages.blocks import calls_in
from memstore._redis.effects import Op
from memstore._sessions.handle import Handle
from memstore._sessions.log import read_rows

_RECORD = re.compile(rb"(\d{1,12}) (\d{1,12}) (waiting|approved|denied|started) ")


def check_calls(handle: Handle) -> Op[list[Finding]]:
    """The log must be sound. It finds nothing if the session changes meanwhile."""
    send, calls_key, state_key = handle.redis.send, handle.keys["calls"], handle.keys["state"]
    version, pending = yield from send(("HMGET", state_key, "version", "pending"))
    ids: list[bytes] = yield from send(("HKEYS", calls_key))
    stored: list[bytes | None] = (yield from send(("HMGET", calls_key, *ids))) if ids else []
    records = {
        id: _RECORD.match(record) for id, record in zip(ids, stored, strict=True) if record is not None
    }
    rows = yield from read_rows(handle, sorted({int(record[1]) for record in records.values() if record}))
    if version != (yield from send(("HGET", state_key, "version"))):
        return []

    counts = {row.seq: len(calls_in(row.message)) for row in rows}
    stages = {
        id: record[3]
        for id, record in records.items()
        if record and int(record[2]) < counts.get(int(record[1]), 0)
    }
    findings: list[Finding] = []
    if strays := sorted(records.keys() - stages.keys()):
        said = f"its calls key has records that name no call in its log: {len(strays):,}"
        forget = partial(send, ("HDEL", calls_key, *strays))
        findings.append(mendable("problem", "calls", said, handle.id, "removes them", forget))
    waiting, counted = list(stages.values()).count(b"waiting"), int(pending or 0)
    if waiting != counted:
        said = f"its state has pending={counted}, where its calls key gives {waiting}"
        remedy = "corrects the count; a call that was lost never runs"
        recount = partial(send, ("HINCRBY", state_key, "pending", waiting - counted))
        findings.append(mendable("problem", "calls", said, handle.id, remedy, recount))
    return findings
