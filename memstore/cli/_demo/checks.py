"""What must be true after a replay."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import NamedTuple

from memstore import Session, Summary
from memstore._messages.blocks import Message
from memstore.cli._output import counted


class Measured(NamedTuple):
    """The context that an agent built for the reply at `seq`."""

    seq: int
    tokens: int
    omitted: int
    errors: list[str]


@dataclass
class Reports:
    """What the agents and workers said, which owes nothing to what is now in Redis."""

    contexts: list[Measured] = field(default_factory=list)
    ranges: list[tuple[int, int]] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)


class Check(NamedTuple):
    name: str
    passed: bool | None
    """None if there was nothing to check."""
    finding: str


def run_checks(session: Session, messages: list[Message], reports: Reports, budget: int) -> list[Check]:
    summaries, status = session.summaries(), session.status()
    return [
        Check("messages kept", *_kept(session, messages)),
        Check("checkpoints tile", *_tiled(summaries, len(messages))),
        Check("summarised once", *_once(summaries, reports, status.compacted)),
        Check("contexts valid", *_valid(reports.contexts)),
        Check("contexts in budget", *_in_budget(reports.contexts, budget)),
    ]


def _kept(session: Session, messages: list[Message]) -> tuple[bool, str]:
    for seq, (entry, message) in enumerate(zip_longest(session.history(), messages)):
        if entry is None:
            return False, f"Redis holds only {seq:,} of the {len(messages):,}"
        if message is None:
            return False, f"Redis holds more than the file's {len(messages):,}"
        if (entry.seq, entry.message) != (seq, message):
            return False, f"message {seq} in Redis is not the file's"
    return True, f"Redis holds the file's {counted(len(messages), 'message')}, unchanged and in order"


def _tiled(summaries: list[Summary], count: int) -> tuple[bool | None, str]:
    if not summaries:
        return None, "there are no summaries"
    end = 0
    for summary in summaries:
        if not end == summary.start < summary.end <= count:
            return False, f"one covers {summary.start}-{summary.end - 1}, where message {end} is next"
        end = summary.end
    return True, f"messages 0-{end - 1} are in {counted(len(summaries), 'range')}, with no gap or overlap"


def _once(summaries: list[Summary], reports: Reports, counter: int) -> tuple[bool | None, str]:
    if reports.failures:  # One that is refused at the commit has been summarised, and will be again.
        return False, f"a compaction failed: {reports.failures[0]}"
    logged = Counter(reports.ranges)
    stored = Counter((summary.start, summary.end) for summary in summaries)
    for start, end in sorted(logged | stored):
        times = logged[start, end], stored[start, end]
        if times != (1, 1):
            return (
                False,
                f"for messages {start}-{end - 1} the workers logged {times[0]} and Redis has {times[1]}",
            )
    if counter != len(summaries):
        return False, f"the session's counter says {counter}, and its list has {len(summaries)}"
    if not summaries:
        return None, "nothing was summarised"
    return True, f"the workers' logs, the summaries and the counter agree on {counted(counter, 'range')}"


def _valid(contexts: list[Measured]) -> tuple[bool | None, str]:
    if not contexts:
        return None, "the file has no reply to a prompt, so none was built"
    for context in contexts:
        if context.errors:
            return False, f"the one for message {context.seq} would be refused: {context.errors[0]}"
    return True, f"{counted(len(contexts), 'request')} passed memstore.testing.check_request"


def _in_budget(contexts: list[Measured], budget: int) -> tuple[bool | None, str]:
    if not contexts:
        return None, "none was built"
    largest = max(context.tokens for context in contexts)
    finding = f"the largest had {largest:,} of {budget:,} tokens"
    if partial := sum(context.omitted > 0 for context in contexts):
        finding += f"; {partial:,} left out older messages to fit"
    return largest <= budget, finding
