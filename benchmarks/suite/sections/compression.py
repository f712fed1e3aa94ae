"""What Redis's `list-compress-depth` saves on real conversations, and what it costs a cold read."""

from statistics import median

from benchmarks.suite.bench import Bench
from benchmarks.suite.messages import Message, json_size
from benchmarks.suite.report import Report, micros
from benchmarks.suite.sections.tokens import long_sessions
from benchmarks.suite.wire import memory_of, server_work
from memstore import MemStore

_SETTING, _DEPTHS = "list-compress-depth", (0, 8, 32)
_LENGTHS = (30, 500)


def _memory(bench: Bench, log: list[Message], length: int) -> int:
    """Empties Redis, and stores the log as sessions of that length."""
    bench.db.flushall()
    with MemStore(bench.url) as store:
        for place, message in enumerate(log):
            store.session(str(place // length)).append(message)
    return memory_of(bench.db, "*")


def _cold_read(bench: Bench) -> float:
    """Redis's seconds in scripts, for a context of the first session."""
    with MemStore(bench.url) as store:
        return server_work(bench.db, store.session("0").context).script_seconds


def run(bench: Bench) -> Report:
    log = [message for _, messages in long_sessions(bench) for message in messages]
    size = sum(map(json_size, log))
    labels = [f"Sessions of {length} messages" for length in _LENGTHS] + [f"One session of {len(log):,}"]
    columns = [["Memory against the JSON", *labels, "A cold context of that one, Redis's µs"]]
    try:
        for depth in _DEPTHS:
            bench.db.config_set(_SETTING, depth)
            ratios = [_memory(bench, log, length) / size for length in (*_LENGTHS, len(log))]
            read = median(_cold_read(bench) for _ in range(bench.size(101, 5)))
            columns.append([f"Depth {depth}", *(f"{ratio:.2f}×" for ratio in ratios), micros(read)])
    finally:
        bench.db.config_set(_SETTING, 0)
    return Report(tables={"compression": [list(row) for row in zip(*columns, strict=True)]})
