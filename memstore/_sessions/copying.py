"""Making a session whole from elsewhere, as a fork or an import does. It appears all at once."""

from collections.abc import Callable
from typing import Any, TypeVar

from memstore._checks import check_count
from memstore._errors import Conflict, InvalidArgument
from memstore._messages.blocks import is_prompt
from memstore._messages.text import json_text
from memstore._policy import Policy, policy_to_state
from memstore._redis import scripts
from memstore._redis.effects import Op
from memstore._redis.keys import SESSION_KEYS
from memstore._redis.loader import LARGE_ROW
from memstore._redis.rows import Row
from memstore._sessions.handle import Handle
from memstore._sessions.log import Page, Scan, read_runs, summary_pages
from memstore._sessions.notes import read_notes
from memstore._sessions.staging import StagedList
from memstore._sessions.status import require
from memstore._sessions.tool_changes import note_changes
from memstore._sessions.undo import extend_runs
from memstore._values import Summary

T = TypeVar("T")

_MARK = "mark"
TRIES = 5
"""For a copy of a session that is being rewound or redacted."""


class NewSession:
    """Stages a log's rows in order, then its summaries, and works out the session's state."""

    def __init__(self, target: Handle) -> None:
        self._target = target
        lists = [name for name, key in SESSION_KEYS.items() if key.forked and key.type == "list"]
        self._lists = {name: StagedList(target, name) for name in lists}
        self.runs: list[list[int]] = []
        self._tool_changes: dict[str, list[int]] = {}
        self.state: dict[str, Any] = {"last": -1, "retracted": 0, "retracted_tokens": 0}

    def announce(self) -> Op[None]:
        """Stage something at once, so that an owner's erasure, which takes it away, stops the installing."""
        self._lists[_MARK] = StagedList(self._target, _MARK)
        return self._lists[_MARK].extend([b""])

    def add_rows(self, rows: list[tuple[Row, bool]], stored: list[bytes]) -> Op[None]:
        """Each comes with whether it is retracted."""
        state = self.state
        for row, is_retracted in rows:
            state["count"], state["tokens"] = row.seq + 1, row.total
            if is_prompt(row.message):
                state["prompt"] = row.seq
            if row.mails:
                state["mail_run"] = f"{row.seq + 1} {row.mails}"
            if is_retracted:
                state["retracted"] += 1
                state["retracted_tokens"] += row.tokens
                extend_runs(self.runs, row.seq)
            else:
                state["last"] = row.seq
                note_changes(self._tool_changes, row.message, row.seq)
        if self._tool_changes:
            state["tool_changes"] = json_text(self._tool_changes)
        if (largest := max(map(len, stored), default=0)) > state.get("largest", LARGE_ROW):
            state["largest"] = largest
        yield from self._lists["messages"].extend(stored)

    def add_summaries(self, summaries: list[tuple[Summary, bytes]]) -> Op[None]:
        for summary, stored in summaries[-1:]:
            covered = self._target.backend.codec.covered_tokens(stored)
            self.state.update(folded=summary.end, folded_tokens=covered, summary_tokens=summary.tokens)
        yield from self._lists["summaries"].extend(stored for _, stored in summaries)

    def install(self, policy: Policy, origin: str | None, notes: scripts.Notes) -> Op[None]:
        texts = {
            (name, field): text.encode()
            for name, note in notes.items()
            for field, text in ({"": note} if isinstance(note, str) else note).items()
        }
        yield from scripts.install(
            self._target,
            *texts.values(),
            staged={name: (staged.name, staged.length) for name, staged in self._lists.items()},
            state={name: str(value) for name, value in self.state.items()},
            runs=self.runs,
            notes=list(texts),
            policy=json_text(policy_to_state(policy)),
            origin=origin,
        )

    def made_by(self, make: Callable[["NewSession"], Op[T]]) -> Op[T]:
        """Run `make`, and remove whatever it leaves staged."""
        try:
            return (yield from make(self))
        finally:
            for staged in self._lists.values():
                yield from staged.discard()


def runs_before(page: Page, stop: int) -> list[list[int]]:
    return [[run.start, min(run.end, stop)] for run in page.runs if run.start < stop]


def fork(source: Handle, target: Handle, at: int | None) -> Op[None]:
    for _ in range(TRIES):
        if (yield from NewSession(target).made_by(lambda new: _copy(source, target, new, at))):
            return
    raise Conflict(f"session {source.id!r} kept being rewound or redacted while it was copied; try again")


def _copy(source: Handle, target: Handle, new: NewSession, at: int | None) -> Op[bool]:
    """False if what was copied has been retracted or redacted meanwhile."""
    state = (yield from require(source)).state
    target.owner = state.owner
    at = state.count if at is None else check_count("at", at)
    if at > state.count:
        raise InvalidArgument(
            f"session {source.id!r} has {state.count} messages, so it cannot be forked at {at}"
        )

    if state.owner:
        yield from new.announce()
    scan, summaries = Scan(source, 0, at), summary_pages(source)
    while page := (yield from scan.page()):
        yield from new.add_rows([(row, page.run_at(row.seq) is not None) for row in page.rows()], page.stored)
    while found := (yield from summaries()):
        yield from new.add_summaries([pair for pair in found if pair[0].end <= at])
    notes = yield from read_notes(source)

    now = yield from read_runs(source, 0, at)
    if now is None or now.epoch != state.epoch or runs_before(now, at) != new.runs:
        return False
    new.state.update(scale=f"{state.scale:g}", overhead=state.overhead, forked=1)
    yield from new.install(source.policy_for(state), state.origin, notes)
    return True
