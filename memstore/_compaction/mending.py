"""Mending a wrong summary: by hand, or by summarising the whole log again."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from memstore._checks import check_name
from memstore._compaction import guards
from memstore._compaction.summarizing import Changed, RangeSummarizer
from memstore._context.fit.layout import summary_item
from memstore._errors import Conflict, InvalidArgument, MemStoreError
from memstore._messages.validate import to_json
from memstore._policy import summary_limit
from memstore._redis import scripts
from memstore._redis.effects import Op
from memstore._redis.rows import Row
from memstore._redis.scripts import Snapshot
from memstore._sessions.archiving import erase_redacted
from memstore._sessions.handle import Handle
from memstore._sessions.log import read_newest_summary
from memstore._sessions.staging import StagedList, with_staging
from memstore._sessions.status import require
from memstore._values import Summary


def set_summary(
    handle: Handle, text: str, replacing: Summary | None, identifiers: Iterable[str] | None
) -> Op[Summary]:
    if not isinstance(text, str) or not text.strip():
        raise InvalidArgument("the summary must be a string that is not blank")
    text = to_json(text.strip(), "the summary")[0]
    if not isinstance(replacing, Summary | None):
        raise InvalidArgument(
            f"replacing must be the Summary that was read, not a {type(replacing).__name__}"
        )
    if isinstance(identifiers, str) or not isinstance(identifiers, Iterable | None):
        raise InvalidArgument(f"identifiers must be a list of strings, not a {type(identifiers).__name__}")
    given = None if identifiers is None else tuple(check_name("an identifier", each) for each in identifiers)
    while True:
        state = (yield from require(handle)).state
        if (newest := (yield from read_newest_summary(handle))) is None:
            raise InvalidArgument(
                f"session {handle.id!r} has no summary to correct; compact it first, or pin the text"
            )
        (old, covered), limit = newest, summary_limit(handle.policy_for(state))
        if replacing not in (None, old):
            raise Conflict(
                f"the summary of session {handle.id!r} has changed since it was read; read it again"
            )
        if (tokens := summary_item(text).tokens) > limit:
            raise InvalidArgument(
                f"the summary has about {tokens:,} tokens, over max_summary_tokens ({limit:,}); "
                "shorten it, or raise that"
            )
        kept = guards.fitting(text, old.identifiers if given is None else given, limit)
        new = Summary(
            start=old.start,
            end=old.end,
            text=text,
            identifiers=kept,
            messages=old.messages,
            tokens=summary_item(text, kept).tokens,
            at=old.at,
        )
        stored = handle.backend.codec.stored_summary(new, covered)
        if (
            yield from scripts.set_summary(handle, stored, stamp=state.stamp, stop=new.end, tokens=new.tokens)
        ) == "ok":
            yield from _erase_the_old(handle)
            return new


def _erase_the_old(handle: Handle) -> Op[None]:
    """From the archive, if that can be done now. Or else a worker does it."""
    if handle.redis.archive.url:
        with suppress(MemStoreError):
            yield from erase_redacted(handle)


class Corrected(Exception):
    """Someone has set the summary by hand since the rebuild began, and that stands."""


class Rebuilder(RangeSummarizer):
    """Starts from the first message, and keeps its summaries to itself until it can put them all in place."""

    def __init__(self, handle: Handle, holder: str) -> None:
        super().__init__(handle, holder, manual=True)
        self._covered: list[int] = []
        """For each summary, the size of all that it stands in for."""
        self._epoch, self._is_stored = "", False
        self._corrected: int | None = None

    @property
    def committed(self) -> list[Summary]:
        return self.summaries if self._is_stored else []

    @property
    def may_stop_short(self) -> bool:
        return self.is_last_range

    def _start(self, snapshot: Snapshot) -> int:
        if self._corrected not in (None, snapshot.state.corrected):
            raise Corrected
        self._corrected = snapshot.state.corrected
        if snapshot.state.epoch != self._epoch:  # What has been erased may be in them.
            was_begun, self._epoch = self.summaries, snapshot.state.epoch
            self.summaries, self._covered = [], []
            if was_begun:
                raise Changed
        return self.summaries[-1].end if self.summaries else 0

    def _previous(self) -> Op[Summary | None]:
        yield from ()
        return self.summaries[-1] if self.summaries else None

    def _keep(
        self, snapshot: Snapshot, summary: Summary, previous: Summary | None, rows: list[Row]
    ) -> Op[Summary]:
        yield from ()
        self._covered.append(self.range_tokens + sum(self._covered[-1:]))
        return replace(summary, at=round(snapshot.now, 3))

    def finish(self) -> Op[bool]:
        if not self.summaries:
            return False
        self._is_stored = yield from with_staging(self._handle, "summaries", self._swap)
        if not self._is_stored:
            self.summaries, self._covered = [], []
            raise Changed
        yield from _erase_the_old(self._handle)
        return True

    def _swap(self, staged: StagedList) -> Op[bool]:
        yield from staged.extend(
            map(self._handle.backend.codec.stored_summary, self.summaries, self._covered)
        )
        whole = replace(self.summaries[-1], start=0)
        return bool(
            (
                yield from self._commit(
                    self._epoch, whole, whole.messages, self._covered[-1], staged.describe()
                )
            )
        )
