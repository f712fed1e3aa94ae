"""Checks a session's log, retractions and summaries against each other and against its state.

It reads a page at a time, up to the lengths that went with the state, so appends and new summaries
do not disturb it. An undo or an erasure does, and the caller must look for one afterwards.
"""

import re
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeVar

from memstore._errors import IncompatibleData
from memstore._messages.blocks import calls_in, is_prompt
from memstore._redis.effects import Op, Pager
from memstore._redis.rows import Row, Undone
from memstore._redis.state import State
from memstore._sessions.handle import Handle
from memstore._sessions.log import unchecked, with_archived
from memstore._storage.sealing import DataKey
from memstore._values import Summary

T = TypeVar("T")


class Broken(Exception):
    """The first rule that does not hold. What follows from it would only be noise."""

    def __init__(self, check: str, message: str) -> None:
        self.check, self.message = check, message


class _Items(Generic[T]):
    """The first `length` items of a list or sorted set."""

    def __init__(self, name: str, pages: Pager[bytes], decode: Callable[[Any], T]) -> None:
        self._name, self._pages, self._decode = name, pages, decode
        self._page: deque[bytes] = deque()
        self._taken = 0

    def next(self) -> Op[T | None]:
        if not self._page:
            self._page.extend((yield from self._pages()) or ())
        if not self._page:
            return None
        self._taken += 1
        try:
            return self._decode(self._page.popleft())
        except IncompatibleData:
            index = self._taken - 1
            check = {"messages": "entries", "summaries": "checkpoints"}.get(self._name, self._name)
            said = f"item {index} of its {self._name} key was not written by memstore"
            raise Broken(check, said) from None


def _wrong_field(row: Row) -> str | None:
    if row.held and not row.redacted:
        ids = [call.get("id") for call in calls_in(row.message)]
        if any(id not in ids for id in row.held):
            return "held"
    if row.live and not re.fullmatch("[0-9a-f]+", row.live):
        return "live"
    if row.mails:
        found = re.fullmatch(r"([0-9]{1,12}) .*:([0-9]{1,12})", row.mails)
        if not (found and int(found[1]) <= int(found[2]) == row.seq):
            return "mails"
    return None


class LogCheck:
    """Walks the log once, and works out what the state should say."""

    def __init__(self, handle: Handle, state: State, lengths: Mapping[str, int], key: DataKey | None) -> None:
        self._handle, self._state, self._count = handle, state, lengths.get("messages", 0) + state.away
        codec = handle.backend.codec

        def items(name: str, decode: Callable[[bytes], T]) -> _Items[T]:
            read = with_archived if state.archive and name != "retractions" else unchecked
            pages = read(handle, name, self._count if name == "messages" else lengths.get(name, 0))
            return _Items(name, pages, lambda stored: decode(key.opened(stored) if key else stored))

        self._rows = items("messages", codec.row)
        self._runs = items("retractions", codec.run)
        self._summaries = items("summaries", lambda s: (codec.summary(s), codec.covered_tokens(s)))
        self._found = {
            "count": self._count,
            "last": -1,
            **dict.fromkeys(("tokens", "retracted", "retracted_tokens"), 0),
            **dict.fromkeys(("folded", "folded_tokens", "summary_tokens"), 0),
        }
        """The state's figures, as the log gives them."""
        self._prompts = {-1}
        """What the last prompt may be. There are several when a tombstone hides whether it was one."""

    def run(self) -> Op[None]:
        """Raises `Broken`."""
        found = self._found
        self._compare("count")
        run, summary = (yield from self._next_run(-1)), (yield from self._next_summary())
        for seq in range(self._count):
            if (row := (yield from self._rows.next())) is None:
                raise Broken("state", "its log grew shorter while it was read")
            self._check_row(row, seq)
            if run and run.start <= seq:
                found["retracted"] += 1
                found["retracted_tokens"] += row.tokens
                run = (yield from self._next_run(run.end)) if seq + 1 == run.end else run
            else:
                found["last"] = seq
            if summary and seq + 1 == summary.end:
                live = seq + 1 - found["retracted"], found["tokens"] - found["retracted_tokens"]
                if live != (summary.messages, found["folded_tokens"]):
                    said = f"the summary that ends at {summary.end} does not match the messages before it"
                    raise Broken("checkpoints", said)
                summary = yield from self._next_summary()
        for field in found:
            self._compare(field)
        if (prompt := self._state.prompt) not in self._prompts:
            raise Broken("state", f"its state has prompt={prompt}, where the log gives {max(self._prompts)}")

    def _compare(self, field: str) -> None:
        stored = getattr(self._state, field)
        if stored != self._found[field]:
            raise Broken(
                "state", f"its state has {field}={stored}, where what is stored gives {self._found[field]}"
            )

    def _check_row(self, row: Row, seq: int) -> None:
        self._found["tokens"] += row.tokens
        if row.seq != seq:
            raise Broken("entries", f"the entry at index {seq} has seq {row.seq}")
        if field := _wrong_field(row):
            raise Broken("entries", f"message {seq} has a wrong {field} field")
        if row.total != self._found["tokens"]:
            said = (
                f"message {seq} has the running total {row.total}, where the sum is {self._found['tokens']}"
            )
            raise Broken("totals", said)
        if row.prompt not in self._prompts:
            said = f"message {seq} names {row.prompt} as the prompt before it, which is {max(self._prompts)}"
            raise Broken("prompt-chain", said)
        if is_prompt(row.message):
            self._prompts = {seq, *self._prompts} if row.redacted else {seq}

    def _next_run(self, after: int) -> Op[Undone | None]:
        run = yield from self._runs.next()
        if run is None:
            return None
        name = f"the retraction from {run.start} up to {run.end}"
        if not 0 <= run.start < run.end <= self._count:
            raise Broken("retractions", f"{name} is not within its {self._count} messages")
        if run.start <= after:
            raise Broken("retractions", f"{name} overlaps or touches the one before it")
        lookup = ("ZCOUNT", self._handle.keys["retractions"], run.start, run.start)
        if (yield from self._handle.redis.send(lookup)) != 1:
            raise Broken("retractions", f"{name} is not scored by its start")
        return run

    def _next_summary(self) -> Op[Summary | None]:
        if (stored := (yield from self._summaries.next())) is None:
            return None
        summary, folded_tokens = stored
        name = f"the summary from {summary.start} up to {summary.end}"
        if summary.start != self._found["folded"]:
            raise Broken("checkpoints", f"{name} should start at {self._found['folded']}")
        if not summary.start < summary.end <= self._count:
            raise Broken("checkpoints", f"{name} is not within its {self._count} messages")
        self._found.update(folded=summary.end, folded_tokens=folded_tokens, summary_tokens=summary.tokens)
        return summary
