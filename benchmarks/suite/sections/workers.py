"""Real worker processes: one at full concurrency, one against four, and how soon an idle one starts."""

import random
import time
from collections.abc import Sequence
from statistics import mean, median
from typing import Any, NamedTuple

from benchmarks.suite.bench import Bench, peak_megabytes, require, wait_until
from benchmarks.suite.messages import conversation, take
from benchmarks.suite.report import Check, Report
from benchmarks.suite.summarizers import called_at, taking
from memstore import MemStore, Policy, Session
from memstore.testing import StandIn

_SMALL = Policy(context_tokens=4_000)
_SMALL_LENGTH, _FULL_LENGTH = 21, 201  # Messages that are past that policy's threshold, and the default's.
_SUMMARY = " ".join(message["content"] for message in take(conversation("text"), 5))


def _summary_for(request: dict[str, Any]) -> str:
    """As long as it may be for a full session, and short enough for a small one."""
    return _SUMMARY[: len(str(request["messages"])) // 20]


class Drain(NamedTuple):
    rate: float
    ideal: float
    megabytes: float
    cpu_seconds: float
    """A worker's, for each summary."""

    def cells(self) -> list[str]:
        return [
            f"{self.rate:.1f}",
            f"{self.ideal:.0f}",
            f"{self.megabytes:.0f}",
            f"{self.cpu_seconds * 1e3:.0f}",
        ]


def steady_rate(commits: Sequence[float], threads: int) -> float:
    """Summaries a second, from each thread's first commit to its last. Commits come in waves, so
    counting them in a fixed window would be off by up to a wave."""
    times = sorted(commits)
    require(len(times) > threads, f"{threads} threads made only {len(times)} summaries")
    return (len(times) - threads) / (mean(times[-threads:]) - mean(times[:threads]))


def _backlog(store: MemStore, number: int, length: int, policy: Policy) -> list[Session]:
    histories = [take(conversation("blocks", seed), length) for seed in range(16)]
    sessions = [store.session(policy=policy) for _ in range(number)]
    for index, session in enumerate(sessions):
        session.append(*histories[index % len(histories)])
    return sessions


def _drain(
    bench: Bench, sessions: list[Session], processes: int, threads: int, seconds: float, env: dict[str, str]
) -> Drain:
    """Run workers for six times a summary's `seconds`, on a backlog that outlasts them."""
    with bench.workers(processes, "--concurrency", threads, **env) as workers:
        start, cpu = time.time(), -sum(worker.cpu_seconds() for worker in workers)
        time.sleep(6 * seconds)
        stop, cpu = time.time(), cpu + sum(worker.cpu_seconds() for worker in workers)
        megabytes = max(peak_megabytes(worker.process.pid) for worker in workers)
    summaries = [session.summaries() for session in sessions]
    require(not all(summaries), "the backlog ran out")
    commits = [summary.at for made in summaries for summary in made if summary.at > start]
    rate = steady_rate(commits, processes * threads)
    return Drain(rate, processes * threads / seconds, megabytes, cpu / (rate * (stop - start)))


def _start_delays(bench: Bench, store: MemStore) -> list[float]:
    """From before the append that makes a session due, until the summariser is called."""
    delays, chance = [], random.Random(0)
    history = take(conversation("text"), _SMALL_LENGTH)
    with bench.workers(1, **taking(0)):
        for _ in range(bench.size(30, 3)):
            time.sleep(chance.uniform(0.1, 0.3))  # At any point of the worker's polling.
            session, start = store.session(policy=_SMALL), time.time()
            session.append(*history)
            delays.append(called_at(wait_until(session.summaries, "a summary")[0]) - start)
    return delays


def run(bench: Bench) -> Report:
    seconds, many, few, backlog = bench.size((2, 64, 16, 2_000), (0.4, 4, 2, 200))
    wide, scaled = {}, {}
    with MemStore(bench.url) as store:
        delays = _start_delays(bench, store)
        with StandIn(_summary_for, delay=seconds) as model:
            for length, policy in ((_SMALL_LENGTH, _SMALL), (_FULL_LENGTH, Policy())):
                bench.reset()
                sessions = _backlog(store, many * 9, length, policy)
                wide[length] = _drain(bench, sessions, 1, many, seconds, model.env)
        for processes in (1, 4):
            bench.reset()
            sessions = _backlog(store, backlog, _SMALL_LENGTH, _SMALL)
            scaled[processes] = _drain(bench, sessions, processes, few, seconds, taking(seconds))

    checks = []
    for length, drain in wide.items():
        one = f"One worker, {many} summaries of {seconds} s at once, of {length} messages"
        checks += [
            Check(f"{one}: share of the ideal rate", drain.rate / drain.ideal, "at least", 0.85, "{:.0%}"),
            Check(f"{one}: peak memory", drain.megabytes, "under", 200, "{:.0f} MB"),
        ]
    checks += [
        Check(
            f"Four workers' rate against one's, on a backlog of {backlog:,}",
            scaled[4].rate / scaled[1].rate,
            "at least",
            3.5,
        ),
        Check(
            f"From due to job start: the worst of {len(delays)}, whose median is {median(delays):.2f} s",
            max(delays),
            "under",
            0.3,
            "{:.2f} s",
        ),
    ]
    table = [
        [
            "Workers × threads",
            "Messages a session",
            "Summaries a second",
            "Ideal",
            "Peak MB, each",
            "CPU ms a summary",
        ],
        *([f"1 × {many}, through the SDK", str(length), *drain.cells()] for length, drain in wide.items()),
        *(
            [f"{processes} × {few}", str(_SMALL_LENGTH), *drain.cells()]
            for processes, drain in scaled.items()
        ),
    ]
    delay = [
        ["From due to job start", "Median, s", "Worst, s"],
        [f"{len(delays)} sessions", f"{median(delays):.2f}", f"{max(delays):.2f}"],
    ]
    figures = {"summary_cpu_seconds": wide[_FULL_LENGTH].cpu_seconds}
    return Report(checks, {"workers": table, "delay": delay}, figures)
