"""Listing and dispatching among many sessions against few, in two databases of the one server."""

from collections import defaultdict
from itertools import islice
from statistics import median
from time import perf_counter

from benchmarks.suite.bench import Bench, require, shuffled, wait_until
from benchmarks.suite.messages import conversation, take
from benchmarks.suite.report import Check, Report, micros
from benchmarks.suite.summarizers import taking
from benchmarks.suite.wire import calls_of, server_cpu
from memstore import MemStore, Policy

_ALWAYS_DUE = Policy(compact_at_tokens=400, keep_recent=1)
_PAGE = 50


def _list_page(store: MemStore) -> float:
    start = perf_counter()
    listed = len(list(islice(store.sessions(), _PAGE)))
    seconds = perf_counter() - start
    require(listed == _PAGE, f"only {listed} sessions were listed")
    return seconds


def _dispatch(bench: Bench, url: str, jobs: int) -> tuple[float, float]:
    """A job's share of the clock and of Redis's processor, while a worker's summaries take no time."""
    with bench.workers(
        1, "--concurrency", 4, MEMSTORE_REDIS_URL=url, MEMSTORE_LOG_FORMAT="json", **taking(0)
    ) as (worker,):

        def done() -> int:
            return worker.output.count('"action": "compacted"')

        first = wait_until(done, "the first job")
        start, cpu = perf_counter(), server_cpu(bench.db)
        wait_until(lambda: done() >= first + jobs, f"{jobs} jobs")
        made = done() - first
        return (perf_counter() - start) / made, (server_cpu(bench.db) - cpu) / made


def run(bench: Bench) -> Report:
    few, many = sizes = bench.size((1_000, 100_000), (200, 1_000))
    urls = {size: bench.database(number) for number, size in enumerate(sizes, 1)}
    history = take(conversation("text"), 4)[1:]
    samples = defaultdict(list)
    with MemStore(urls[few]) as small, MemStore(urls[many]) as large:
        stores = {few: small, many: large}
        for size, store in stores.items():
            for number in range(size):
                store.session(f"session-{number}", policy=_ALWAYS_DUE).append(*history)
        for _ in range(bench.size(300, 20)):
            for size in shuffled(sizes):
                samples[f"Listing a page of {_PAGE}", size].append(_list_page(stores[size]))
    for _ in range(bench.size(3, 1)):
        for size in shuffled(sizes):
            clock, cpu = _dispatch(bench, urls[size], bench.size(200, 20))
            samples["Dispatching and running a job", size].append(clock)
            samples["Redis's processor time for that job", size].append(cpu)

    checks, table = [], [["Sessions", *(f"Among {size:,}, µs" for size in sizes)]]
    for what in dict.fromkeys(what for what, _ in samples):
        times = [median(samples[what, size]) for size in sizes]
        checks.append(
            Check(f"{what}: {many:,} sessions against {few:,}", times[1] / times[0], "at most", 1.25)
        )
        table.append([what, *map(micros, times)])
    checks.append(
        Check("`KEYS` commands since the run began", calls_of(bench.db, "keys"), "at most", 0, "{:.0f}")
    )
    return Report(checks, {"sessions": table})
