"""One range at a time: read it, have it summarised, and commit the summary through the fence."""

import time
from collections import Counter
from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from functools import partial

from memstore._compaction import guards
from memstore._compaction.ranges import choose_range, has_enough, in_requests
from memstore._context.fit.layout import summary_item
from memstore._policy import Policy, summary_limit
from memstore._redis import scripts
from memstore._redis.effects import Call, Op
from memstore._redis.rows import Row
from memstore._redis.scripts import Snapshot
from memstore._sessions.handle import Handle
from memstore._sessions.log import Scan, read_summary
from memstore._sessions.status import require
from memstore._values import Summary
from memstore.summarizers._protocol import Summarizer, SummaryReply, SummaryRequest

_MOST_COMMITS = 20  # Each but the last is refused for a redaction elsewhere in the session.


class LockLost(Exception):
    """The lock ran out, and may be another's by now."""


class Changed(Exception):
    """The range or the summary before it was retracted or redacted since it was read."""


class RangeSummarizer:
    """Serves one job, and keeps what its attempts have learnt and spent."""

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
        """The live rows to summarise next, and if there are none, whether an open call is the cause."""
        chunk = self._chunk = self._chunk or policy.chunk_tokens
        self.read_up_to = snapshot.state.count if count is None else count
        scan = Scan(self._handle, snapshot.state.folded, self.read_up_to, length=128)
        rows: list[Row] = []
        while not has_enough(rows, policy, chunk) and (page := (yield from scan.live_rows())) is not None:
            rows += page
        length, waits = choose_range(rows, policy, chunk, snapshot.now, any_size=self._manual)
        self._range_end = rows[length].seq if length else 0
        self.range_tokens = sum(row.tokens for row in rows[:length])
        return rows[:length], waits

    def summarize(
        self,
        snapshot: Snapshot,
        policy: Policy,
        rows: list[Row],
        ask: Callable[[SummaryRequest], Op[SummaryReply]],
    ) -> Op[None]:
        started, start = time.monotonic(), snapshot.state.folded
        previous = yield from read_summary(self._handle)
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
            if snapshot.state.created != earlier.created or snapshot.state.epoch == earlier.epoch:
                break
            again = Scan(self._handle, start, summary.end, length=128)
            if (yield from read_summary(self._handle)) != previous or (
                yield from again.all_live_rows()
            ) != rows:
                break
        raise Changed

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
        at = yield from scripts.compact_commit(
            self._handle,
            self._handle.backend.codec.summary_tail(summary),
            holder=self._holder,
            epoch=snapshot.state.epoch,
            start=summary.start,
            stop=summary.end,
            live=live,
            folded_tokens=self.range_tokens,
            tokens=summary.tokens,
            counters=dict(self.counters),
        )
        if at == "lock_lost":
            raise LockLost
        if at == "changed":
            return None
        self.counters.clear()
        return replace(summary, at=at)
