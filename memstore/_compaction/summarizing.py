"""One range at a time: read it, have it summarised, and commit the summary through the fence."""

import time
from collections import Counter
from dataclasses import replace
from functools import partial
from urllib.parse import unquote

from memstore._compaction import guards
from memstore._compaction.drafts import Ask, Draft, Refusals, TooManyRefused
from memstore._compaction.ranges import choose_range, has_enough, worthwhile
from memstore._compaction.savings import Savings, always_sent
from memstore._context.fit.layout import summary_item
from memstore._errors import SummaryError
from memstore._policy import Policy, summary_limit
from memstore._redis import scripts
from memstore._redis.effects import Call, Op
from memstore._redis.rows import Row
from memstore._redis.scripts import Snapshot
from memstore._sessions.handle import Handle
from memstore._sessions.log import Scan, read_summary
from memstore._sessions.spending import add_request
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
        self._refusals = Refusals()
        self._draft: Draft | None = None
        self._draft_of: object = None
        self.summaries: list[Summary] = []
        self.counters: Counter[str] = Counter()
        self.spent: scripts.Spent = {}
        """Both are what is yet to be added to the session's."""
        self.range_tokens = self.read_up_to = 0
        self.is_last_range = False
        self.saved = 0
        """The tokens that the range takes in contexts, and would not after a summary."""

    @property
    def parts(self) -> list[SummaryReply]:
        """The answers so far for a range that takes several calls. A further attempt goes on from them."""
        return self._draft.parts if self._draft else []

    @property
    def committed(self) -> list[Summary]:
        return self.summaries

    @property
    def may_stop_short(self) -> bool:
        """Whether the job may end well although its last range was not worth a summary."""
        return True

    def finish(self) -> Op[bool]:
        """After the last range. Says whether that has changed the session."""
        yield from ()
        return False

    def _start(self, snapshot: Snapshot) -> int:
        """Of the next range."""
        return snapshot.state.folded

    def _previous(self) -> Op[Summary | None]:
        return read_summary(self._handle)

    def ask_for_less(self, error: SummaryError) -> None:
        if isinstance(error, TooManyRefused):
            self._chunk = max(100, error.tokens)
        elif error.too_large:
            self._chunk = max(100, min(self._chunk or self.range_tokens, self.range_tokens) // 2)
        else:
            self._brevity *= 0.75

    def next_range(
        self, snapshot: Snapshot, policy: Policy, count: int | None = None
    ) -> Op[tuple[list[Row], bool]]:
        """The live rows to summarise next, and if there are none, whether an open call is the cause."""
        chunk = self._chunk = self._chunk or policy.chunk_tokens
        self.read_up_to = snapshot.state.count if count is None else count
        scan = Scan(self._handle, self._start(snapshot), self.read_up_to, length=128)
        readers = {self._handle.agent} if self._manual else set()
        measure = Savings(policy, readers, (yield from always_sent(self._handle)))
        rows: list[Row] = []
        wanted = chunk
        while True:
            while (
                not has_enough(rows, policy, wanted) and (page := (yield from scan.live_rows())) is not None
            ):
                rows += page
            savings = measure.at_each_cut(rows, worthwhile(policy, chunk))
            at_least = guards.SMALLEST_SUMMARY if self._manual and scan.start >= scan.stop else None
            length, waits = choose_range(rows, savings, policy, chunk, snapshot.now, at_least=at_least)
            if length or waits or scan.start >= scan.stop:
                break
            wanted = 2 * sum(row.tokens for row in rows)  # These save too little, but more may save enough.
        self._range_end, self.saved = (rows[length].seq, savings[length]) if length else (0, 0)
        self.range_tokens = sum(row.tokens for row in rows[:length])
        left = rows[length : len(rows) - policy.keep_recent]
        self.is_last_range = scan.start >= scan.stop and sum(row.tokens for row in left) < chunk // 2
        return rows[:length], waits

    def summarize(
        self,
        snapshot: Snapshot,
        policy: Policy,
        rows: list[Row],
        ask: Ask,
    ) -> Op[None]:
        started, start = time.monotonic(), self._start(snapshot)
        previous = yield from self._previous()
        if (previous.end if previous else 0) != start:
            raise Changed
        limit, replaced = summary_limit(policy), self.saved + (previous.tokens if previous else 0)
        room = int(guards.text_room(limit, replaced) * self._brevity)

        chunk = self._chunk or policy.chunk_tokens
        if self._draft is None or self._draft_of != (previous, rows, chunk):
            self._draft = Draft(previous.text if previous else "", rows, chunk, self._refusals)
            self._draft_of = (previous, rows, chunk)
        owner = snapshot.state.owner and unquote(snapshot.state.owner)
        text = yield from self._draft.write(
            lambda request: ask(replace(request, session_id=self._handle.id, owner=owner)), room, limit
        )
        replies, self._draft = self.parts, None
        messages = [row.message for row in self._refusals.to_summarize(rows)]
        identifiers = guards.identifiers_beside(
            guards.within_limit(text, limit), messages, previous, limit, replaced
        )
        identifiers = guards.fitting(text, identifiers, min(limit, replaced - 1))
        summary = Summary(
            start=start,
            end=self._range_end,
            text=text,
            identifiers=identifiers,
            messages=len(rows) + (previous.messages if previous else 0),
            tokens=summary_item(text, identifiers).tokens,
            model=replies[-1].model if replies else None,
            input_tokens=sum(reply.input_tokens for reply in replies),
            output_tokens=sum(reply.output_tokens for reply in replies),
            seconds=round(time.monotonic() - started, 3),
        )
        self.summaries.append((yield from self._keep(snapshot, summary, previous, rows)))

    def _keep(
        self, snapshot: Snapshot, summary: Summary, previous: Summary | None, rows: list[Row]
    ) -> Op[Summary]:
        tail = self._handle.backend.codec.summary_tail(summary)
        for _ in range(_MOST_COMMITS):
            if at := (
                yield from self._commit(snapshot.state.epoch, summary, len(rows), self.range_tokens, tail)
            ):
                return replace(summary, at=at)
            # Any redaction starts a new epoch. The summary is still good if what it was made from is.
            earlier, snapshot = snapshot.state, (yield from require(self._handle))
            if snapshot.state.created != earlier.created or snapshot.state.epoch == earlier.epoch:
                break
            again = Scan(self._handle, summary.start, summary.end, length=128)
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
        cached = [reply.cache_read_tokens, reply.cache_write_tokens]
        add_request(
            self.spent, reply.model, [max(0, reply.input_tokens - sum(cached)), reply.output_tokens, *cached]
        )
        return reply

    def _commit(
        self, epoch: str, summary: Summary, live: int, tokens: int, stored: bytes | scripts.Staged
    ) -> Op[float | None]:
        """`live` messages of `tokens` are replaced. Gives the time, or None if the session has changed."""
        at = yield from scripts.compact_commit(
            self._handle,
            *([stored] if isinstance(stored, bytes) else []),
            staged=None if isinstance(stored, bytes) else stored,
            holder=self._holder,
            epoch=epoch,
            start=summary.start,
            stop=summary.end,
            live=live,
            folded_tokens=tokens,
            tokens=summary.tokens,
            counters=dict(self.counters),
            spent=self.spent,
        )
        if at == "lock_lost":
            raise LockLost
        if at == "changed":
            return None
        self.counters.clear()
        self.spent.clear()
        return at
