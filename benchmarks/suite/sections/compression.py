"""What Redis's `list-compress-depth` saves on real conversations, and what it costs a cold read."""

from statistics import median

from benchmarks.suite.bench import Bench, Skipped
from benchmarks.suite.messages import Message, json_size
from benchmarks.suite.report import Report
from benchmarks.suite.sections.tokens import FILE, long_sessions
from memstore import MemStore

_SETTING, _DEPTHS = "list-compress-depth", (0, 8, 32)
_LENGTHS = (30, 500)


def _memory(bench: Bench, log: list[Message], length: int) -> int:
    """Empties Redis, and stores the log as sessions of that length."""
    bench.db.flushall()
    with MemStore(bench.url) as store:
        for place, message in enumerate(log):
            store.session(str(place // length)).append(message)
    return sum(bench.db.memory_usage(key, samples=0) or 0 for key in bench.db.scan_iter(count=1_000))


def _cold_read(bench: Bench) -> int:
    """Redis's microseconds in scripts, for a context of the first session."""

    def spent() -> int:
        return int(bench.db.info("commandstats")["cmdstat_evalsha"]["usec"])

    with MemStore(bench.url) as store:
        before = spent()
        store.session("0").context()
        return spent() - before


def run(bench: Bench) -> Report:
    if bench.data is None:
        raise Skipped(f"give --data the folder that holds {FILE}")
    log = [message for _, messages in long_sessions(bench.data / FILE) for message in messages]
    size = sum(map(json_size, log))
    labels = [f"Sessions of {length} messages" for length in _LENGTHS] + [f"One session of {len(log):,}"]
    columns = [["Memory against the JSON", *labels, "A cold context of that one, Redis's µs"]]
    try:
        for depth in _DEPTHS:
            bench.db.config_set(_SETTING, depth)
            ratios = [_memory(bench, log, length) / size for length in (*_LENGTHS, len(log))]
            read = median(_cold_read(bench) for _ in range(bench.size(101, 5)))
            columns.append([f"Depth {depth}", *(f"{ratio:.2f}×" for ratio in ratios), f"{read:,.0f}"])
    finally:
        bench.db.config_set(_SETTING, 0)
    return Report(tables={"compression": [list(row) for row in zip(*columns, strict=True)]})
