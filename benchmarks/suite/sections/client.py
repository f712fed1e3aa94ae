"""What memstore costs the agent's process: memory as it touches ever more sessions, and time to import."""

import os
import sys
from collections import defaultdict
from statistics import median

from benchmarks.suite.bench import Bench, peak_megabytes, shuffled
from benchmarks.suite.messages import conversation, take
from benchmarks.suite.report import Check, Report
from memstore import MemStore

_TIMED = "import time; start = time.perf_counter(); {}; print(time.perf_counter() - start)"
_IMPORTS = {
    "`import redis`": "import redis",
    "`import memstore`": "import memstore",
    "The same and the first `MemStore()`": "import memstore; memstore.MemStore()",
}


def _touch(*totals: int) -> None:
    """In a process of its own: write and read new sessions, and print the peak memory at each total."""
    history = take(conversation("blocks"), 22)
    with MemStore() as store:
        for number in range(1, max(totals) + 1):
            session = store.session()
            session.append(*history)
            session.context()
            if number in totals:
                print(peak_megabytes(os.getpid()))


def run(bench: Bench) -> Report:
    totals = bench.size((1, 1_500, 6_000), (1, 100, 400))  # The cache is full before the second.
    cache = bench.size({}, {"MEMSTORE_CACHE_BYTES": "2000000"})
    with bench.python("-m", __name__, *totals, **cache) as child:
        megabytes = [float(line) for line in child.finish().split()]

    samples = defaultdict(list)
    for _ in range(bench.size(9, 1)):
        for name, code in shuffled(_IMPORTS.items()):
            with bench.python("-c", _TIMED.format(code)) as child:
                samples[name].append(float(child.finish()))
    seconds = [median(samples[name]) for name in _IMPORTS]

    checks = [
        Check(
            f"Client memory after {totals[2]:,} sessions against {totals[1]:,}",
            megabytes[2] / megabytes[1],
            "at most",
            1.1,
        ),
        Check("`import memstore` against `import redis`", seconds[1] / seconds[0], "at most", 2),
    ]
    table = [
        ["A client process", "Measured"],
        *(
            [f"Peak memory, with session {n:,} done", f"{size:.0f} MB"]
            for n, size in zip(totals, megabytes, strict=True)
        ),
        *([name, f"{time * 1e3:.0f} ms"] for name, time in zip(_IMPORTS, seconds, strict=True)),
    ]
    return Report(checks, {"client": table})


if __name__ == "__main__":
    _touch(*map(int, sys.argv[1:]))
