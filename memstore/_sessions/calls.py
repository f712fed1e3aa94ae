"""Calls that wait for a person's approval, and the decisions on them. See `include/calls.lua`."""

import secrets
from typing import NamedTuple

from memstore._checks import check_name, check_text
from memstore._errors import IncompatibleData, InvalidArgument
from memstore._messages.blocks import Block, calls_in
from memstore._messages.plain import ILLEGAL_IN_ID
from memstore._messages.text import json_text
from memstore._redis import scripts
from memstore._redis.effects import Op
from memstore._redis.rows import Row
from memstore._sessions.handle import Handle
from memstore._sessions.log import read_rows

MAX_REASON_LENGTH = 4000


class Held(NamedTuple):
    """A call whose outcome is not yet in the log."""

    id: str
    row: Row
    place: int
    """Among the row's calls."""
    stage: str
    reason: str

    @property
    def call(self) -> Block:
        return calls_in(self.row.message)[self.place]

    @property
    def shown(self) -> Block:
        return self.call | {"id": self.id}


def new_id(call: Block) -> str:
    """Models reuse ids, and so may a session that is made anew."""
    return f"{ILLEGAL_IN_ID.sub('_', json_text(call.get('id')))[:48]}_{secrets.token_hex(5)}"


def held_calls(handle: Handle) -> Op[tuple[list[Held], scripts.OpenCalls]]:
    """Oldest first."""
    found = yield from scripts.read_calls(handle)
    try:
        records = [(id, *record.split(" ", 3)) for id, record in found.records.items()]
        seqs = sorted({int(record[1]) for record in records})
        rows = {row.seq: row for row in (yield from read_rows(handle, seqs)) if not row.redacted}
        held = [
            Held(id, rows[int(seq)], int(place), stage, reason)
            for id, seq, place, stage, reason in records
            if int(seq) in rows and calls_in(rows[int(seq)].message)[int(place)]
        ]
    except (IndexError, ValueError):
        raise IncompatibleData(
            f"session {handle.id!r} has a pending call that memstore did not write; "
            "`memstore doctor` says what to do"
        ) from None
    return sorted(held, key=lambda each: (each.row.seq, each.place)), found


def pending_calls(handle: Handle) -> Op[list[Block]]:
    held, _ = yield from held_calls(handle)
    return [each.shown for each in held if each.stage == "waiting"]


def decide(handle: Handle, call_id: str, stage: str, reason: str = "") -> Op[bool]:
    if not isinstance(reason, str):
        raise InvalidArgument(f"the reason must be a string, or be left out, not {reason!r:.80}")
    why = b"" if reason == "" else check_text("the reason", reason, MAX_REASON_LENGTH).encode()
    was_first = yield from scripts.call_decide(handle, why, call=check_name("call_id", call_id), stage=stage)
    if was_first is None:
        raise handle.not_found()
    return was_first
