"""What the turn that is held now has been doing."""

from dataclasses import dataclass

from memstore._messages.blocks import blocks_of_type, calls_in
from memstore._messages.rounds import Shape, open_calls, shape_of
from memstore._messages.text import json_text
from memstore._redis import scripts
from memstore._redis.effects import Op
from memstore._redis.rows import Row
from memstore._sessions.handle import Handle, holder_label
from memstore._sessions.log import Scan
from memstore._sessions.status import turn_seconds

HUNG_AFTER = 600
"""Seconds without a write. The anthropic SDK gives up on a request after as long."""
_MOST_ROWS = 500  # A turn goes on only once its calls are answered, so the open ones are near its end.


@dataclass(frozen=True, kw_only=True)
class OpenCall:
    seq: int
    id: str
    name: str


@dataclass(frozen=True, kw_only=True)
class HeldTurn:
    id: str | None
    holder: str
    seconds: float | None
    """None if its start is unknown."""
    quiet_seconds: float
    """Since it began or last stored a message."""
    open_calls: list[OpenCall]
    """Those that it runs. It does not wait for one that is held back for approval."""

    @property
    def looks_hung(self) -> bool:
        return self.quiet_seconds >= HUNG_AFTER

    @property
    def waits_for(self) -> str:
        """Its open calls in words, or nothing."""
        names = [f"{call.name} (#{call.seq})" for call in self.open_calls]
        return ", ".join(names[:5]) + f" and {len(names) - 5:,} more" * (len(names) > 5)


def held_turn(handle: Handle) -> Op[HeldTurn | None]:
    snapshot = yield from scripts.status(handle)
    if snapshot is None or not (holder := holder_label(snapshot.turn)):
        return None
    state, seconds = snapshot.state, turn_seconds(snapshot)
    scan = Scan(handle, max(state.turn_first, state.turn_last + 1 - _MOST_ROWS), state.turn_last + 1)
    rows = [row for row in (yield from scan.all_live_rows()) if row.turn == state.turn_id]
    ages = [snapshot.now - row.at for row in rows[-1:]] + ([] if seconds is None else [seconds])
    calls = [
        OpenCall(seq=rows[index].seq, id=json_text(call.get("id")), name=json_text(call.get("name")))
        for index, ids in open_calls(list(map(_shape, rows))).items()
        for call in calls_in(rows[index].message)
        if json_text(call.get("id")) in ids and call.get("id") not in (rows[index].held or ())
    ]
    quiet = min(ages, default=snapshot.now - state.updated)
    return HeldTurn(id=state.turn_id, holder=holder, seconds=seconds, quiet_seconds=quiet, open_calls=calls)


def _shape(row: Row) -> Shape:
    """A result that says that its tool is still running answers nothing."""
    shape, results = shape_of(row.message), blocks_of_type(row.message, "tool_result")
    running = {
        json_text(result.get("tool_use_id")) for result in results if result.get("status") == "running"
    }
    return shape._replace(results=tuple(id for id in shape.results if id not in running))
