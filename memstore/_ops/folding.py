"""Folding one range into a checkpoint: read it, summarise it, and commit it through the fence."""

import time
from collections import Counter
from collections.abc import Callable
from copy import deepcopy
from dataclasses import fields, replace
from functools import partial

from memstore._compaction import guards
from memstore._compaction.ranges import choose_fold, has_enough, in_requests
from memstore._context.parts import summary_item
from memstore._messages import encode
from memstore._ops.handle import Handle
from memstore._ops.log import Scan, read_summaries
from memstore._ops.sessions import Snapshot, require
from memstore._policy import Policy, summary_limit
from memstore._rows import Row
from memstore._store.effects import Call, Op
from memstore._values import Summary
from memstore.summarizers._protocol import Summarizer, SummaryReply, SummaryRequest

_MOST_COMMITS = 20  # Each but the last is refused for a redaction elsewhere in the session.


class LockLost(Exception):
    """The lock ran out, and may be another's by now."""


class Changed(Exception):
    """The range or the checkpoint before it was retracted or redacted since it was read."""


class Folder:
    def __init__(self, handle: Handle, holder: str, manual: bool) -> None:
        self._handle, self._holder, self._manual = handle, holder, manual
        self._chunk: int | None = None
        self._brevity = 1.0
        self._range_end = 0
        self._parts_of: object = None
        self.parts: list[SummaryReply] = []
        """The answers so far for a range that takes several calls. A further attempt goes on from them."""
        self.summaries: list[Summary] = []
        self.counters: Counter[str] = Counter()
        """What is yet to be added to the session's counters."""
        self.range_tokens = self.read_up_to = 0

    def ask_for_less(self, *, too_large: bool) -> None:
        if too_large:
            self._chunk = max(100, min(self._chunk or self.range_tokens, self.range_tokens) // 2)
        else:
            self._brevity *= 0.75

    def next_range(
        self, snapshot: Snapshot, policy: Policy, count: int | None = None
    ) -> Op[tuple[list[Row], bool]]:
        """The live rows to fold next, and if there are none, whether an open call is the cause."""
        chunk = self._chunk = self._chunk or policy.chunk_tokens
        self.read_up_to = snapshot.number("count") if count is None else count
        scan = Scan(self._handle, snapshot.number("folded"), self.read_up_to, length=128)
        rows: list[Row] = []
        while not has_enough(rows, policy, chunk) and (page := (yield from scan.live_rows())) is not None:
            rows += page
        length, waits = choose_fold(rows, policy, chunk, snapshot.now, any_size=self._manual)
        self._range_end = rows[length].seq if length else 0
        self.range_tokens = sum(row.tokens for row in rows[:length])
        return rows[:length], waits

    def fold(
        self,
        snapshot: Snapshot,
        policy: Policy,
        rows: list[Row],
        ask: Callable[[SummaryRequest], Op[SummaryReply]],
    ) -> Op[None]:
        started, start = time.monotonic(), snapshot.number("folded")
        previous = yield from self._newest_summary()
        if (previous.end if previous else 0) != start:
            raise Changed
        limit, replaced = summary_limit(policy), self.range_tokens + (previous.tokens if previous else 0)
        room = int(guards.text_room(limit, replaced) * self._brevity)

        chunk = self._chunk or policy.chunk_tokens
        if self._parts_of != (parts_of := (previous, rows, chunk)):
            self._parts_of, self.parts = parts_of, []
        text = self.parts[-1].text if self.parts else previous.text if previous else ""
        for entries in in_requests([row.entry() for row in rows], chunk)[len(self.parts) :]:
            # The summariser may change what it is given.
            reply = yield from ask(
                SummaryRequest(previous=text, entries=deepcopy((*entries,)), max_tokens=room)
            )
            text = guards.checked_text(reply, limit)
            self.parts.append(replace(reply, text=text))
        replies, self.parts = self.parts, []
        identifiers = guards.identifiers_beside(
            text, [row.message for row in rows], previous, limit, replaced
        )
        identifiers = guards.fitting(text, identifiers, min(limit, replaced - 1))
        summary = Summary(
            start=start,
            end=self._range_end,
            text=text,
            identifiers=identifiers,
            messages=len(rows) + (previous.messages if previous else 0),
            tokens=summary_item(text, identifiers).tokens,
            model=replies[-1].model,
            input_tokens=sum(reply.input_tokens for reply in replies),
            output_tokens=sum(reply.output_tokens for reply in replies),
            seconds=round(time.monotonic() - started, 3),
        )
        for _ in range(_MOST_COMMITS):
            if committed := (yield from self._commit(snapshot, summary, len(rows))):
                self.summaries.append(committed)
                return
            # Any redaction starts a new epoch. The summary is still good if what it was made from is.
            earlier, snapshot = snapshot.state, (yield from require(self._handle))
            if snapshot.state["created"] != earlier["created"] or snapshot.state["epoch"] == earlier["epoch"]:
                break
            if (yield from self._newest_summary()) != previous or (yield from self._reread(summary)) != rows:
                break
        raise Changed

    def _newest_summary(self) -> Op[Summary | None]:
        return next(iter((yield from read_summaries(self._handle, -1, -1))), None)

    def _reread(self, summary: Summary) -> Op[list[Row]]:
        scan = Scan(self._handle, summary.start, summary.end, length=128)
        rows: list[Row] = []
        while (page := (yield from scan.live_rows())) is not None:
            rows += page
        return rows

    def ask(self, summarizer: Summarizer, request: SummaryRequest) -> Op[SummaryReply]:
        if not (yield from self._handle.renew("lock", self._holder, self._handle.backend.settings.lock_ttl)):
            raise LockLost  # Before paying for a summary that could not be committed.
        try:
            reply = guards.as_reply((yield Call(partial(summarizer, request))))
        except Exception as error:
            failure = guards.as_failure(error)
            raise failure from failure.__cause__
        self.counters.update(
            summary_input_tokens=reply.input_tokens, summary_output_tokens=reply.output_tokens
        )
        return reply

    def _commit(self, snapshot: Snapshot, summary: Summary, live: int) -> Op[Summary | None]:
        """None if the session has changed since `snapshot`."""
        args = {
            "holder": self._holder,
            "epoch": snapshot.state["epoch"],
            "start": summary.start,
            "stop": summary.end,
            "live": live,
            "folded_tokens": self.range_tokens,
            "tokens": summary.tokens,
            "counters": dict(self.counters),
        }
        rest = {
            f.name: getattr(summary, f.name) for f in fields(summary) if f.name not in ("start", "end", "at")
        }
        answer = yield from self._handle.once("compact_commit", args, encode(rest)[1:])
        if answer[0] == b"lock_lost":
            raise LockLost
        if answer[0] != b"ok":
            return None
        self.counters.clear()
        return replace(summary, at=float(answer[1]))
