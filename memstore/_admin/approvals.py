"""The calls that were held back for approval, and whose outcome is not yet in the log."""

from dataclasses import dataclass
from typing import Any

from memstore._messages.text import json_text
from memstore._redis.effects import Op
from memstore._sessions.calls import held_calls
from memstore._sessions.handle import Handle


@dataclass(frozen=True, kw_only=True)
class HeldCall:
    id: str
    """As `approve` and `deny` take it."""
    name: str
    input: Any
    stage: str
    """One of "waiting", "approved", "denied" and "started"."""
    seq: int
    agent: str | None
    at: float

    @property
    def waits(self) -> bool:
        return self.stage == "waiting"


def read_held(handle: Handle) -> Op[list[HeldCall]]:
    """Oldest first."""
    held, _ = yield from held_calls(handle)
    return [
        HeldCall(
            id=each.id,
            name=json_text(each.call.get("name")),
            input=each.call.get("input"),
            stage=each.stage,
            seq=each.row.seq,
            agent=each.row.agent,
            at=each.row.at,
        )
        for each in held
    ]
