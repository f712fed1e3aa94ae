"""Mending a wrong summary: by hand, or by summarising the whole log again."""

from dataclasses import replace

from memstore._checks import check_count
from memstore._compaction import guards
from memstore._compaction.summarizing import Changed, RangeSummarizer
from memstore._context.fit.layout import summary_item
from memstore._errors import Conflict, InvalidArgument
from memstore._messages.validate import to_json
from memstore._policy import summary_limit
from memstore._redis import scripts
from memstore._redis.effects import Op
from memstore._redis.rows import Row
from memstore._redis.scripts import Snapshot
from memstore._sessions.handle import Handle
from memstore._sessions.log import read_newest_summary
from memstore._sessions.staging import StagedList, with_staging
from memstore._sessions.status import require
from memstore._values import Summary


def set_summary(handle: Handle, text: str, end: int | None) -> Op[Summary]:
    if not isinstance(text, str) or not text.strip():
        raise InvalidArgument("the summary must be a string that is not blank")
    text = to_json(text.strip(), "the summary")[0]
    while True:
        state = (yield from require(handle)).state
        if (newest := (yield from read_newest_summary(handle))) is None:
            raise InvalidArgument(
                f"session {handle.id!r} has no summary to correct; compact it first, or pin the text"
            )
        (old, covered), limit = newest, summary_limit(handle.policy_for(state))
        if end is not None and check_count("end", end) != old.end:
            raise Conflict(
                f"the summary of session {handle.id!r} now ends at {old.end}, not {end}; read it again"
            )
        if (tokens := summary_item(text).tokens) > limit:
            raise InvalidArgument(
                f"the summary has about {tokens:,} tokens, over max_summary_tokens ({limit:,}); "
                "shorten it, or raise that"
            )
        identifiers = guards.fitting(text, old.identifiers, limit)
        new = Summary(
            start=old.start,
            end=old.end,
            text=text,
            identifiers=identifiers,
            messages=old.messages,
            tokens=summary_item(text, identifiers).tokens,
            at=old.at,
        )
        stored = handle.backend.codec.stored_summary(new, covered)
        if (
            yield from scripts.set_summary(handle, stored, stamp=state.stamp, stop=new.end, tokens=new.tokens)
        ) == "ok":
            return new


class Rebuilder(RangeSummarizer):
    """Starts from the first message, and keeps its summaries to itself until it can put them all in place."""

    def __init__(self, handle: Handle, holder: str) -> None:
        super().__init__(handle, holder, manual=True)
        self._covered: list[int] = []
        """For each summary, the size of all that it stands in for."""
        self._epoch, self._is_stored = "", False

    @property
    def committed(self) -> list[Summary]:
        return self.summaries if self._is_stored else []

    def _start(self, snapshot: Snapshot) -> int:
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
