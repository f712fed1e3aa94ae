"""Compacting one session under its lock: attempts, retries, and the cooldown that follows.

Workers and `Session.compact` run the same operation. `folding.py` does one range.
"""

import logging
import secrets
from collections.abc import Callable
from typing import Any

from memstore._compaction.guards import NotSmaller
from memstore._errors import IncompatibleData, SessionNotFound, SummaryError, Unavailable
from memstore._logs import log
from memstore._messages import whole_characters
from memstore._ops.folding import Changed, Folder, LockLost
from memstore._ops.handle import Handle, holder_label, holder_name
from memstore._ops.sessions import VERDICTS, Snapshot, require
from memstore._policy import Policy, policy_from_state, summary_limit, threshold
from memstore._store.effects import Call, Op, Sleep
from memstore._values import Compaction, Failure
from memstore.summarizers._protocol import Summarizer
from memstore.summarizers._resolve import resolve_summarizer

_LONGEST_INLINE_PAUSE = 60  # Seconds that a manual compaction waits for a busy model.


def compact_now(handle: Handle, given: Any, dry_run: bool) -> Op[Compaction]:
    def summarizer() -> Summarizer:
        if not isinstance(given, str | None):
            return resolve_summarizer(given, handle.backend.settings)
        known: dict[Any, Summarizer] = handle.backend.summarizers
        if given not in known:
            known[given] = resolve_summarizer(given, handle.backend.settings)
        return known[given]

    return (yield from compact(handle, summarizer, manual=True, dry_run=dry_run))


def compact(
    handle: Handle,
    summarizer: Callable[[], Summarizer],
    *,
    manual: bool = False,
    dry_run: bool = False,
    stopping: Callable[[], bool] = lambda: False,
) -> Op[Compaction]:
    """Unless `manual`, only if the session is due. `summarizer` is called once there is work for one."""
    holder, ttl = holder_name(secrets.token_hex(8)), handle.backend.settings.lock_ttl
    answer = yield from handle.script(
        "compact_begin", {"holder": holder, "ms": round(ttl * 1000), "manual": manual}
    )
    if answer[0] == b"busy":
        log(logging.DEBUG, "busy", "busy", session=handle.id)
        return Compaction(outcome="busy", reason=f"{holder_label(answer[1])} is compacting it")
    if answer[0] != b"ok":
        reason = VERDICTS[answer[1].decode()] if answer[0] == b"not_due" else "nothing is stored"
        log(logging.DEBUG, "not_due", "not due", session=handle.id, reason=reason)
        return Compaction(outcome="nothing", reason=reason)

    job = _Job(handle, holder, summarizer, manual, dry_run, stopping)
    stop_renewing = yield handle.keep("lock", holder, ttl)
    try:
        return (yield from job.run())
    finally:
        stop_renewing()
        yield from job.release()


class _Job:
    def __init__(
        self,
        handle: Handle,
        holder: str,
        summarizer: Callable[[], Summarizer],
        manual: bool,
        dry_run: bool,
        stopping: Callable[[], bool],
    ) -> None:
        self._handle, self._holder, self._summarizer = handle, holder, summarizer
        self._manual, self._dry_run, self._stopping = manual, dry_run, stopping
        self._folder = Folder(handle, holder, manual)
        self._policy: Policy = handle.policy or handle.backend.default_policy
        self._first: Snapshot | None = None
        self._last: Snapshot | None = None
        self._ending: dict[str, Any] = {}

    def _log(self, level: int, action: str, text: str, **fields: Any) -> None:
        log(level, action, text, session=self._handle.id, **fields)

    def _measure(self) -> Op[Snapshot]:
        snapshot = yield from require(self._handle)
        self._first = self._first or snapshot
        if snapshot.state["created"] != self._first.state["created"]:
            raise self._handle.not_found()  # This is a new session of the same id.
        self._last = snapshot
        self._policy = self._handle.policy or policy_from_state(snapshot.state)
        return snapshot

    def run(self) -> Op[Compaction]:
        try:
            snapshot = yield from self._measure()
            if not self._manual:
                self._log(
                    logging.INFO, "idle", "idle", tokens=snapshot.size, threshold=threshold(self._policy)
                )
            if self._dry_run or self._policy.dry_run:
                return (yield from self._rehearse(snapshot))
            try:
                return (yield from self._attempts(snapshot))
            except LockLost:
                yield from self._measure()  # The lock may have gone with the session.
                return self._failed("commit", "the lock ran out before the summary was committed", kind=None)
        except SessionNotFound:
            return self._outcome("cancelled", "the session was deleted")
        except (Unavailable, IncompatibleData) as error:
            return self._failed(
                "persistence", str(error), kind="failure" if isinstance(error, IncompatibleData) else "quiet"
            )

    def _rehearse(self, snapshot: Snapshot) -> Op[Compaction]:
        rows, _ = yield from self._folder.next_range(snapshot, self._policy)
        if not self._dry_run:
            self._cool("dry_run", self._policy.cooldown)
        if not rows:
            return self._outcome("nothing", "all that is left is too recent to summarise")
        tokens = sum(row.tokens for row in rows)
        self._log(logging.INFO, "dry_run", "dry-run: would compact", messages=len(rows), tokens=tokens)
        return self._outcome("dry_run", f"would compact {len(rows):,} messages ({tokens:,} tokens)")

    def _attempts(self, snapshot: Snapshot) -> Op[Compaction]:
        folder, attempts = self._folder, self._policy.max_retries + 1
        for attempt in range(1, attempts + 1):
            self._log(logging.INFO, "attempt", f"attempt {attempt}/{attempts}", tokens=snapshot.size)
            folder.counters.update(attempts=1, retries=int(attempt > 1))
            try:
                if (ended := (yield from self._fold_all(snapshot))) is not None:
                    return ended
            except Changed:
                if attempt == attempts:
                    self._cool("quiet", self._policy.cooldown)
                    return self._outcome("cancelled", "the history kept changing under the summary")
                snapshot = yield from self._measure()
                continue
            except SummaryError as error:
                if (ended := (yield from self._after_error(error, attempt, attempts))) is not None:
                    return ended
                snapshot = yield from self._measure()
                continue
            snapshot = yield from self._measure()
            if snapshot.size < threshold(self._policy):
                break
        else:
            self._warn_still_above()
        self._cool("quiet", self._policy.cooldown)
        return self._outcome("nothing", "it no longer needs compacting")

    def _fold_all(self, snapshot: Snapshot) -> Op[Compaction | None]:
        """Fold, chunk by chunk, what could be folded when the attempt began. An outcome ends the job."""
        count, progressed = snapshot.number("count"), False
        while not self._stopping():
            rows, waits = yield from self._folder.next_range(snapshot, self._policy, count)
            if not rows:
                return None if progressed else self._nothing_to_fold(snapshot, waits)
            summarizer = yield Call(self._summarizer)
            summary = yield from self._folder.fold(snapshot, self._policy, rows, summarizer)
            snapshot, progressed = (yield from self._measure()), True
            figures = {"start": summary.start, "end": summary.end, "seconds": summary.seconds}
            self._log(logging.INFO, "compacted", "compacted", **figures, tokens=snapshot.size)
        self._cool("quiet", self._policy.cooldown)
        return self._outcome("cancelled", "the worker is stopping")

    def _nothing_to_fold(self, snapshot: Snapshot, waits: bool) -> Compaction:
        if waits:
            self._cool("quiet", max(1, self._policy.cooldown))
            return self._outcome("nothing", "a tool call is still waiting for its result")
        if snapshot.size >= threshold(self._policy):
            self._warn_still_above()
            self._cool("stuck", self._policy.fail_cooldown)
        return self._outcome("nothing", "all that is left is too recent to summarise")

    def _after_error(self, error: SummaryError, attempt: int, attempts: int) -> Op[Compaction | None]:
        """An outcome, or None to try again."""
        assert self._last is not None
        policy, folder = self._policy, self._folder
        if isinstance(error, NotSmaller) and folder.range_tokens < summary_limit(policy):
            # Too little to be worth a summary. More messages will cure that, so the cooldown can give way.
            if not folder.summaries:
                return self._failed("summary", str(error), kind="stuck")
            return self._nothing_to_fold(self._last, waits=False)
        if error.retry_after is not None:
            earlier = attempt - 1 if self._manual else self._last.number("backoffs")
            pause = max(error.retry_after, min(2**earlier, _LONGEST_INLINE_PAUSE))
            if earlier >= policy.max_retries or (self._manual and pause > _LONGEST_INLINE_PAUSE):
                return self._failed("summary", str(error), error.__cause__, at_least=error.retry_after)
            self._log(logging.WARNING, "backoff", "backing off", seconds=pause, reason=str(error))
            if not self._manual:
                self._ending["error"] = {"code": "summary", "message": str(error)}
                folder.counters.update(retries=1)
                self._cool("backoff", pause)
                return self._outcome("deferred", f"{error}; trying again in {pause:g} s")
            yield Sleep(pause)
        elif error.permanent or attempt == attempts:
            return self._failed("summary", str(error), error.__cause__)
        else:
            folder.ask_for_less(too_large=error.too_large)
        return None

    def _warn_still_above(self) -> None:
        assert self._last is not None
        figures = {"tokens": self._last.size, "threshold": threshold(self._policy)}
        self._log(logging.WARNING, "still_above", "still above threshold", **figures)

    def _cool(self, kind: str, seconds: float) -> None:
        self._ending["cooldown"] = {"kind": kind, "seconds": seconds, "count": self._folder.read_up_to}

    def _failed(
        self,
        code: Any,
        message: str,
        cause: BaseException | None = None,
        *,
        kind: str | None = "failure",
        at_least: float = 0,
    ) -> Compaction:
        """The cause's own text may quote the conversation, so it is stored but not logged."""
        self._log(logging.ERROR, "failed", f"compact FAILED code={code}", reason=message)
        failure = Failure(code, whole_characters(f"{message}: {cause}" if cause else message)[:500])
        self._ending["error"] = {"code": code, "message": failure.message}
        self._folder.counters.update(failures=1)
        if kind:
            self._cool(kind, 1 if kind == "quiet" else max(self._policy.fail_cooldown, at_least))
        return self._outcome("failed", failure.message, failure)

    def _outcome(self, outcome: Any, reason: str, error: Failure | None = None) -> Compaction:
        summaries = tuple(self._folder.summaries)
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

    def release(self) -> Op[None]:
        args = {
            "holder": self._holder,
            "created": self._first and self._first.state["created"],
            "counters": dict(self._folder.counters),
            "succeeded": bool(self._folder.summaries),
        }
        try:
            yield from self._handle.once("compact_end", args | self._ending)
        except Unavailable as error:  # The lock will run out, and the session is still marked due.
            self._log(logging.WARNING, "release_failed", "could not release the lock", reason=str(error))
