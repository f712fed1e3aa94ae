"""Making a session whole from elsewhere. It is staged in batches, and appears all at once."""

from typing import Any

from memstore._blocks import is_prompt
from memstore._messages import decode
from memstore._ops.bulk import StagedList
from memstore._ops.handle import Handle
from memstore._ops.sessions import as_dict
from memstore._policy import Policy, policy_to_state
from memstore._rows import Row
from memstore._store.effects import Op


class Staging:
    """Takes a log's rows in order, then its checkpoints, and works out the session's state."""

    def __init__(self, target: Handle) -> None:
        self._target = target
        self._lists = {name: StagedList(target, name) for name in ("messages", "summaries")}
        self.runs: list[list[int]] = []
        self.state: dict[str, Any] = {
            "count": 0,
            "last": -1,
            "tokens": 0,
            "retracted": 0,
            "retracted_tokens": 0,
        }

    def note_row(self, row: Row, retracted: bool) -> None:
        state = self.state
        state["count"], state["tokens"] = row.seq + 1, row.total
        if is_prompt(row.message):
            state["prompt"] = row.seq
        if not retracted:
            state["last"] = row.seq
            return
        state["retracted"] += 1
        state["retracted_tokens"] += row.tokens
        if self.runs and self.runs[-1][1] == row.seq:
            self.runs[-1][1] += 1
        else:
            self.runs.append([row.seq, row.seq + 1])

    def push(self, name: str, values: list[bytes]) -> Op[None]:
        yield from self._lists[name].extend(values)
        if values and name == "summaries":
            newest = decode(values[-1])
            self.state.update(
                folded=newest["end"], folded_tokens=newest["folded_tokens"], summary_tokens=newest["tokens"]
            )

    def install(
        self, policy: Policy, origin: str | None, pins: dict[str, str], reminder: str | None
    ) -> Op[None]:
        args = {
            "staged": {name: (staged.name, staged.length) for name, staged in self._lists.items()},
            "state": {name: str(value) for name, value in self.state.items()},
            "runs": self.runs,
            "pins": pins,
            "reminder": reminder,
            "policy": policy_to_state(policy),
            "origin": origin,
        }
        yield from self._target.once("install", args)
        yield from self.discard()

    def discard(self) -> Op[None]:
        for staged in self._lists.values():
            yield from staged.discard()


def read_notes(handle: Handle) -> Op[tuple[dict[str, str], str | None]]:
    """The pins and the reminder."""
    answer = yield from handle.script("read_view", {"stamp": "", "count": 0})
    if answer[0] == b"absent":
        raise handle.not_found()
    *_, pins, reminder = answer[-1]
    return as_dict(pins), reminder.decode() or None
