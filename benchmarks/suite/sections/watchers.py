"""Many watchers in one process: its connections, and how soon another process's change reaches one."""

import asyncio
import random
import sys
import time
from statistics import median

from benchmarks.suite.bench import Bench, peak_megabytes, require, wait_until
from benchmarks.suite.messages import conversation, take
from benchmarks.suite.report import Check, Report, micros
from memstore import AsyncMemStore, MemStore

_PAUSE = 0.02  # Seconds between changes.


async def _serve(url: str, count: int) -> None:
    """Prints, for each entry, the time since its writer began to append it. The clock is the machine's."""

    async def watch(number: int) -> None:
        async for event in store.session(f"s{number}").watch(0):
            if event.entry:
                print("after", time.monotonic() - event.entry.meta)

    async with AsyncMemStore(f"{url}?client_name=watchers") as store:
        await asyncio.gather(*map(watch, range(count)))


def run(bench: Bench) -> Report:
    count, changes = bench.size((2000, 500), (50, 20))
    messages, chance, appends = conversation("text"), random.Random(0), []
    with MemStore(bench.url) as store:
        sessions = [store.session(f"s{number}") for number in range(count)]
        for session in sessions:
            session.append(*take(messages, 1))
        with bench.python("-m", __name__, bench.url, count) as child:
            wait_until(lambda: len(bench.db.pubsub_channels()) == count, "every watcher to subscribe")
            time.sleep(
                bench.size(5, 0)
            )  # They have all just looked, and would look again at the same moment.
            started, cpu = time.monotonic(), child.cpu_seconds()
            for message in take(messages, changes):
                time.sleep(_PAUSE)
                chance.choice(sessions).append(message, meta=(start := time.monotonic()))
                appends.append(time.monotonic() - start)
            wait_until(lambda: child.output.count("after") == changes, "every change to arrive")
            busy = (child.cpu_seconds() - cpu) / (time.monotonic() - started)
            connections = sum(client["name"] == "watchers" for client in bench.db.client_list())
            delays, memory = sorted(map(float, child.output.split()[1::2])), peak_megabytes(child.process.pid)
    require(connections, "the watchers' connections were not found")
    ratio = median(delays) / median(appends)
    table = [
        [f"{count:,} watchers in one process", "Measured"],
        ["Connections", str(connections)],
        ["An append, median µs", micros(median(appends))],
        ["From the start of an append to its event, median µs", micros(median(delays))],
        ["The same, p99 µs", micros(delays[len(delays) * 99 // 100])],
        ["Share of a core", f"{busy:.0%}"],
        ["Peak memory", f"{memory:.0f} MB"],
    ]
    checks = [
        Check(f"Connections for {count:,} watchers", connections, "at most", 10, "{:.0f}"),
        Check("A change's time to a watcher, against an append's", ratio, "at most", 5),
    ]
    return Report(checks, {"watchers": table})


if __name__ == "__main__":
    asyncio.run(_serve(sys.argv[1], int(sys.argv[2])))
