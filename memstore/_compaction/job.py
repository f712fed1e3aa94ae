"""Compacting one session under its lock: the attempts, and the record of how they ended.

Workers and `Session.compact` run the same job. `summarizing.py` does one range, and
`retries.py` says what follows each attempt.
"""

import logging
import secrets
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

from memstore._compaction.guards import NotSmaller, error_text
from memstore._compaction.mending import Corrected, Rebuilder
from memstore._compaction.pauses import Pauses
from memstore._compaction.retries import Caller, Cause, Rest, Tally, what_next
from memstore._compaction.summarizing import Changed, LockLost, RangeSummarizer
from memstore._errors import (
    IncompatibleData,
    MemStoreError,
    RateLimited,
    SessionNotFound,
    SummaryError,
    Unavailable,
)
from memstore._forks import process_id
from memstore._logging import log
from memstore._policy import Policy, summary_limit, threshold
from memstore._redis import scripts
from memstore._redis.effects import Call, Op, Sleep
from memstore._redis.scripts import Snapshot
from memstore._sessions.handle import Handle, holder_label, holder_name
from memstore._sessions.status import VERDICTS, require
from memstore._values import Compaction, Failure
from memstore.summarizers._protocol import Summarizer, SummaryReply, SummaryRequest
from memstore.summarizers._resolve import resolve_summarizer

_TOO_RECENT = "all that is left is too recent to summarise, or would save too little"
_CANCELLING = (Cause.CHANGED, Cause.GAVE_WAY, Cause.INTERRUPTED)


class Shift(NamedTuple):
    """What ties a worker's job to the other workers, and to the sessions that wait for them."""

    pauses: Pauses
    scope: str
    others_wait: Callable[[], bool]


class Report(NamedTuple):
    """A job's outcome in words that may be logged: unlike a `Compaction`'s, they hold no content."""

    outcome: str
    reason: str


class _Ending(NamedTuple):
    cause: Cause
    reason: str
    code: Literal["summary", "persistence", "commit", "internal"] | None = None
    """Set if it is an error."""
    detail: BaseException | None = None
    """Its text may quote the conversation, so it is stored but not logged."""
    retry_after: float = 0


class _Halted(Exception):
    """The next call to the summariser may not be made."""

    def __init__(self, ending: _Ending) -> None:
        self.ending = ending


def compact_now(handle: Handle, given: Any, dry_run: bool, rebuild: bool = False) -> Op[Compaction]:
    def summarizer() -> Summarizer:
        if not isinstance(given, str | None):
            return resolve_summarizer(given, handle.backend.settings)
        known: dict[Any, Summarizer] = handle.backend.summarizers
        if given not in known:
            known[given] = resolve_summarizer(given, handle.backend.settings)
        return known[given]

    return _Job(handle, summarizer, Caller.BY_HAND, dry_run=dry_run, rebuild=rebuild).run()


def compact(
    handle: Handle, summarizer: Callable[[], Summarizer], *, stopping: Callable[[], bool] | None = None
) -> Op[Compaction]:
    """Compact the session if it is due. `summarizer` is called once there is work for one.

    A caller that polls gives `stopping`, and a job that gets nowhere is then followed by a pause.
    """
    caller = Caller.POLLING if stopping else Caller.ON_WRITE
    return _Job(handle, summarizer, caller, stopping=stopping).run()


def work(handle: Handle, summarizer: Summarizer, stopping: Callable[[], bool], shift: Shift) -> Op[Report]:
    """A worker's job. Every `Exception` is logged and reported, and followed by a pause."""
    job = _Job(handle, lambda: summarizer, Caller.WORKER, stopping=stopping, shift=shift)
    try:
        result = yield from job.run()
    except Exception as error:
        return (yield from job.fail_without_lock(error))
    return Report(result.outcome, job.trouble or result.reason)


def _ending_of(error: BaseException) -> _Ending:
    if isinstance(error, Unavailable):
        return _Ending(Cause.INTERRUPTED, str(error), "persistence")
    if isinstance(error, MemStoreError):
        return _Ending(Cause.FAILED, str(error), "persistence")
    frame = traceback.extract_tb(error.__traceback__)[-1]
    where = f"{Path(frame.filename).name}:{frame.lineno}"
    return _Ending(Cause.FAILED, f"unexpected {type(error).__name__} at {where}", "internal", error)


class _Job:
    """One hold of a session's lock."""

    def __init__(
        self,
        handle: Handle,
        summarizer: Callable[[], Summarizer],
        caller: Caller,
        *,
        dry_run: bool = False,
        rebuild: bool = False,
        stopping: Callable[[], bool] | None = None,
        shift: Shift | None = None,
    ) -> None:
        self._handle, self._summarizer, self._caller = handle, summarizer, caller
        self._dry_run, self._stopping, self._shift = dry_run, stopping, shift
        self._holder = holder_name(secrets.token_hex(8))
        by_hand = caller is Caller.BY_HAND
        self._ranges = (
            Rebuilder(handle, self._holder) if rebuild else RangeSummarizer(handle, self._holder, by_hand)
        )
        self._policy: Policy = handle.policy or handle.backend.default_policy
        self._first: Snapshot | None = None
        self._last: Snapshot | None = None
        self._rest: Rest | None = None
        self._error: Failure | None = None
        self.trouble: str | None = None
        """The error without its detail."""

    def _log(self, level: int, action: str, text: str, **fields: Any) -> None:
        log(level, action, text, session=self._handle.id, **fields)

    def run(self) -> Op[Compaction]:
        ttl = self._handle.backend.settings.lock_ttl
        # A worker has other sessions to serve, so it does not wait for this one's server.
        manual, patient = self._caller is Caller.BY_HAND, self._shift is None
        answer = yield from scripts.compact_begin(
            self._handle, holder=self._holder, ms=round(ttl * 1000), manual=manual, patient=patient
        )
        if isinstance(answer, scripts.Locked):
            self._log(logging.DEBUG, "busy", "busy")
            return Compaction(outcome="busy", reason=f"{holder_label(answer.holder)} is compacting it")
        if answer != "ok":
            reason = VERDICTS[answer.verdict] if answer else "nothing is stored"
            self._log(logging.DEBUG, "not_due", "not due", reason=reason)
            return Compaction(outcome="nothing", reason=reason)

        stop_renewing, pid = (yield self._handle.keep("lock", self._holder, ttl)), process_id()
        try:
            return (yield from self._attempts())
        except SessionNotFound:
            return self._end(_Ending(Cause.INTERRUPTED, "the session was deleted"))
        except (Unavailable, IncompatibleData) as error:
            return self._end(_ending_of(error))
        except BaseException as error:
            if self._caller is not Caller.WORKER:  # It is the caller's to see, and no fault of the session's.
                self._end(_Ending(Cause.INTERRUPTED, "it was interrupted"))
                raise
            failed = self._end(_ending_of(error))
            if isinstance(error, Exception):
                return failed
            raise
        finally:
            stop_renewing()
            if process_id() == pid:  # A summariser may have forked, and the lock is the parent's.
                yield from self._release()

    def fail_without_lock(self, error: Exception) -> Op[Report]:
        """Nothing can be written to the session, so its mark alone is put off."""
        ending = _ending_of(error)
        self._end(ending._replace(cause=Cause.UNREACHABLE) if isinstance(error, Unavailable) else ending)
        yield from self._postpone()
        return Report("failed", ending.reason)

    def _measure(self) -> Op[Snapshot]:
        snapshot = yield from require(self._handle)
        self._first = self._first or snapshot
        if snapshot.state.created != self._first.state.created:
            raise self._handle.not_found()  # This is a new session of the same id.
        self._last = snapshot
        self._policy = self._handle.policy_for(snapshot.state)
        return snapshot

    def _tally(self, attempt: int) -> Tally:
        backoffs, stalls = (self._last.state.backoffs, self._last.state.stalls) if self._last else (0, 0)
        return Tally(attempt, bool(self._ranges.summaries), backoffs, stalls, bool(self._ranges.parts))

    def _attempts(self) -> Op[Compaction]:
        snapshot = yield from self._measure()
        if self._caller is not Caller.BY_HAND:
            self._log(logging.INFO, "idle", "idle", tokens=snapshot.size, threshold=threshold(self._policy))
        if self._dry_run or self._policy.dry_run:
            return (yield from self._rehearse(snapshot))
        attempt, furthest = 1, (0, 0)
        while True:
            most = self._policy.max_retries + 1
            self._log(logging.INFO, "attempt", f"attempt {attempt}/{most}", tokens=snapshot.size)
            self._ranges.counters.update(attempts=1, retries=int(attempt > 1))
            ending = yield from self._attempt(snapshot)
            if self._ranges.parts and furthest < (len(self._ranges.summaries), len(self._ranges.parts)):
                attempt, furthest = (
                    1,
                    (len(self._ranges.summaries), len(self._ranges.parts)),
                )  # Each has its own.
            step = what_next(
                ending.cause, self._policy, self._caller, self._tally(attempt), ending.retry_after
            )
            if isinstance(step, Rest):
                return self._end(ending, attempt)
            if step.after:
                self._log(logging.WARNING, "backoff", "backing off", seconds=step.after, reason=ending.reason)
                yield Sleep(step.after)
            snapshot, attempt = (yield from self._measure()), attempt + 1

    def _rehearse(self, snapshot: Snapshot) -> Op[Compaction]:
        rows, _ = yield from self._ranges.next_range(snapshot, self._policy)
        if not self._dry_run:
            self._end(_Ending(Cause.DRY_RUN, "the policy asks for a dry run"))
        if not rows:
            return self._outcome("nothing", _TOO_RECENT)
        tokens = sum(row.tokens for row in rows)
        self._log(logging.INFO, "dry_run", "dry-run: would compact", messages=len(rows), tokens=tokens)
        return self._outcome("dry_run", f"would compact {len(rows):,} messages ({tokens:,} tokens)")

    def _attempt(self, snapshot: Snapshot) -> Op[_Ending]:
        try:
            try:
                return (yield from self._summarize_all(snapshot))
            except SummaryError as error:
                ending = self._after_error(error)
                is_done = ending.cause in (Cause.DONE, Cause.STUCK)  # What is left is not worth a summary.
                if is_done and (yield from self._ranges.finish()):
                    yield from self._measure()
                return ending
        except Changed:
            yield from self._measure()  # It may have been deleted.
            return _Ending(Cause.CHANGED, "the history kept changing under the summary")
        except Corrected:
            return _Ending(Cause.INTERRUPTED, "the summary was corrected by hand meanwhile")
        except LockLost:
            yield from self._measure()  # The lock may have gone with the session.
            return _Ending(Cause.INTERRUPTED, "the lock ran out before the summary was committed", "commit")
        except _Halted as halted:
            return halted.ending

    def _summarize_all(self, snapshot: Snapshot) -> Op[_Ending]:
        """Summarise, chunk by chunk, what could be summarised when the attempt began."""
        count, progressed = snapshot.state.count, False
        while True:
            rows, waits = yield from self._ranges.next_range(snapshot, self._policy, count)
            if not rows:
                break
            if self._shift and self._ranges.summaries and (yield Call(self._shift.others_wait)):
                return _Ending(Cause.GAVE_WAY, "other sessions are waiting")
            yield from self._ranges.summarize(snapshot, self._policy, rows, self._ask)
            snapshot, progressed = (yield from self._measure()), True
            summary = self._ranges.summaries[-1]
            figures = {"start": summary.start, "end": summary.end, "seconds": summary.seconds}
            self._log(logging.INFO, "compacted", "compacted", **figures, tokens=snapshot.size)

        if (yield from self._ranges.finish()):
            snapshot, progressed = (yield from self._measure()), True
        is_above = snapshot.size >= threshold(self._policy)
        if progressed:
            return _Ending(Cause.STILL_ABOVE if is_above else Cause.DONE, "it has been compacted")
        if waits:
            return _Ending(Cause.CALL_OPEN, "a tool call is still waiting for its result")
        return _Ending(Cause.STUCK if is_above else Cause.DONE, _TOO_RECENT)

    def _ask(self, request: SummaryRequest) -> Op[SummaryReply]:
        if self._stopping and (yield Call(self._stopping)):
            raise _Halted(_Ending(Cause.GAVE_WAY, "the worker is stopping, or suspended"))
        asking = self._ranges.ask((yield Call(self._summarizer)), request)
        if self._shift is None:
            return (yield from asking)
        pauses, scope, _ = self._shift
        wait, admitted_at = yield from pauses.admit(scope)
        if wait:
            raise _Halted(_Ending(Cause.HELD, "the workers on this model are pausing", retry_after=wait))
        try:
            reply = yield from asking
        except SummaryError as error:
            yield from pauses.report(scope, admitted_at, error)
            raise
        yield from pauses.report(scope, admitted_at, None)
        return reply

    def _after_error(self, error: SummaryError) -> _Ending:
        assert self._last is not None
        ending = _Ending(Cause.FAILED, str(error), "summary", error.__cause__, error.retry_after or 0)
        is_small = self._ranges.saved < summary_limit(self._policy)
        if isinstance(error, NotSmaller) and is_small and self._ranges.may_stop_short:
            # Too little to be worth a summary. More messages will cure that, so the cooldown can give way.
            if not self._ranges.summaries:
                return ending._replace(cause=Cause.STUCK)
            is_above = self._last.size >= threshold(self._policy)
            return _Ending(Cause.STUCK if is_above else Cause.DONE, _TOO_RECENT)
        if error.retry_after is not None:
            return ending._replace(cause=Cause.LIMITED if isinstance(error, RateLimited) else Cause.BUSY)
        if error.permanent:
            return ending
        self._ranges.ask_for_less(error)
        return ending._replace(cause=Cause.REJECTED)

    def _end(self, ending: _Ending, attempt: int = 1) -> Compaction:
        """Log the job's last attempt, and note what `_release` is to record."""
        cause, reason = ending.cause, ending.reason
        rest = what_next(cause, self._policy, self._caller, self._tally(attempt), ending.retry_after)
        assert isinstance(rest, Rest)
        self._rest = rest
        if ending.code:
            message = f"{reason}: {error_text(ending.detail)}" if ending.detail else reason
            self._error, self.trouble = Failure(ending.code, message[:500]), reason
        if rest.kind == "backoff":
            self._log(logging.WARNING, "backoff", "backing off", seconds=rest.seconds, reason=reason)
            self._ranges.counters.update({"attempts": -1} if cause is Cause.HELD else {"retries": 1})
            return self._outcome("deferred", f"{reason}; trying again in {rest.seconds:g} s")
        if self._error:
            self._log(logging.ERROR, "failed", f"compact FAILED code={ending.code}", reason=reason)
            self._ranges.counters.update(failures=1)
            return self._outcome("failed", self._error.message, self._error)
        if cause in (Cause.STUCK, Cause.STILL_ABOVE) and self._last:
            figures = {"tokens": self._last.size, "threshold": threshold(self._policy)}
            self._log(logging.WARNING, "still_above", "still above threshold", **figures)
        return self._outcome("cancelled" if cause in _CANCELLING else "nothing", reason)

    def _outcome(self, outcome: Any, reason: str, error: Failure | None = None) -> Compaction:
        summaries = tuple(self._ranges.committed)
        if summaries and outcome in ("nothing", "cancelled"):
            outcome, reason = (
                "compacted",
                f"summarised messages {summaries[0].start} to {summaries[-1].end - 1}",
            )
        before, after = (snapshot.size if snapshot else 0 for snapshot in (self._first, self._last))
        return Compaction(
            outcome=outcome,
            reason=reason,
            summaries=summaries,
            tokens_before=before,
            tokens_after=after,
            error=error,
        )

    def _release(self) -> Op[None]:
        rest, error = self._rest, self._error
        texts = (error.message, self.trouble or "") if error else ()
        try:
            yield from scripts.compact_end(
                self._handle,
                *(text.encode(errors="replace") for text in texts),
                holder=self._holder,
                created=self._first.state.created if self._first else None,
                epoch=self._last.state.epoch if self._last else None,
                counters=dict(self._ranges.counters),
                spent=self._ranges.spent,
                succeeded=bool(self._ranges.committed),
                error=error.code if error else None,
                cooldown={**rest._asdict(), "count": self._ranges.read_up_to} if rest and rest.kind else None,
            )
        except Exception as failure:  # The lock will run out, and the session is still marked.
            reason = _ending_of(failure).reason
            self._log(logging.WARNING, "release_failed", "could not release the lock", reason=reason)
            if self._caller is Caller.WORKER:
                yield from self._postpone()

    def _postpone(self) -> Op[None]:
        if self._rest and self._rest.kind != "quiet":
            with suppress(MemStoreError):  # Then no dispatcher can read the marks either.
                yield from scripts.postpone_due(
                    self._handle.backend.shared, session=self._handle.id, seconds=self._rest.seconds
                )
