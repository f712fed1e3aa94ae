"""The slowest steps on a session that a real worker is compacting, against one that is left alone."""

import time
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from statistics import median, quantiles

from benchmarks.suite.bench import Bench, require
from benchmarks.suite.contenders import Step, timed_step
from benchmarks.suite.messages import conversation, take
from benchmarks.suite.report import Check, Report, micros
from benchmarks.suite.summarizers import taking
from memstore import MemStore, Policy, Session

_POLICY = Policy(context_tokens=400_000, compact_at_tokens=30_000)
_HISTORY = 201  # Messages: just past the threshold.
_PAUSE = 0.005


def _steps(session: Session, seed: int) -> Iterator[Step]:
    messages = conversation("blocks", seed)
    session.append(*take(messages, _HISTORY))
    session.context()
    while True:
        time.sleep(_PAUSE)
        yield timed_step(session, *take(messages, 2))


def _until_summarised(steps: Iterator[Step]) -> list[float]:
    """Up to and including the first step whose context starts from the summary, and so is shorter."""
    times, held = [], 0
    for step in islice(steps, 2_000):
        times.append(step.seconds)
        if step.messages < held:
            break
        held = step.messages
    return times


def run(bench: Bench) -> Report:
    during: list[float] = []
    without: list[float] = []
    firsts = []
    with MemStore(bench.url) as store, bench.workers(1, **taking(bench.size(1, 0.2))):
        for seed in range(bench.size(12, 2)):
            session = store.session(policy=_POLICY)
            times = _until_summarised(_steps(session, seed))
            require(session.summaries(), "the worker made no summary")
            session.delete()  # Or the worker would return to it, during the steps without.
            during += times
            firsts.append(times[-1])
            alone = store.session(policy=replace(_POLICY, enabled=False))
            without += [step.seconds for step in islice(_steps(alone, seed), len(times))]

    p99 = [quantiles(times, n=100, method="inclusive")[98] for times in (during, without)]
    table = [
        ["Steps", "Number", "Median, µs", "p99, µs"],
        ["While the session is compacted", f"{len(during):,}", micros(median(during)), micros(p99[0])],
        ["Of those, the first on a new summary", str(len(firsts)), micros(median(firsts)), ""],
        ["Without compaction", f"{len(without):,}", micros(median(without)), micros(p99[1])],
    ]
    return Report(
        [Check("Step p99 during compaction against without", p99[0] / p99[1], "at most", 1.5)],
        {"tail": table},
    )
