"""A long, light load with no faults, to see that nothing grows. It reads /proc, so it needs Linux."""

import contextlib
import time
from collections import defaultdict
from pathlib import Path
from statistics import median
from urllib.parse import urlsplit

from chaos.cast import Cast, Plan
from chaos.run import judge

_SAMPLES = 180
# How far each figure may rise, from the run's second sixth to its last. The first sixth is warm-up.
ALLOWED = {"MiB": 3, "threads": 1, "files": 2, "connections": 2}
PLAN = Plan(
    pause=0.4,
    new_session_every=10,
    # A small cache, so that it is full and turning over by the end of the warm-up.
    settings={"cache_bytes": 2**20, "lock_ttl": 30, "turn_ttl": 30, "summary_timeout": 120},
)


def sample(pid, redis_port):
    process = Path(f"/proc/{pid}")
    status = dict(line.split(":", 1) for line in (process / "status").read_text().splitlines())
    files = []
    for link in (process / "fd").iterdir():
        with contextlib.suppress(FileNotFoundError):  # Closed since it was listed.
            files.append(str(link.readlink()))
    sockets = [line.split() for line in (process / "net/tcp").read_text().splitlines()[1:]]
    to_redis = {f"socket:[{fields[9]}]" for fields in sockets if fields[2].endswith(f":{redis_port:04X}")}
    return {
        "MiB": int(status["VmRSS"].split()[0]) / 1024,
        "threads": int(status["Threads"]),
        "files": len(files),
        "connections": len(to_redis.intersection(files)),
    }


def levels(samples):
    """Each figure's median over the second sixth of the samples, and over the last."""
    sixth = len(samples) // 6
    parts = samples[sixth : 2 * sixth], samples[-sixth:]
    return {name: [median(one[name] for one in part) for part in parts] for name in ALLOWED}


def growth(samples):
    return [
        f"{name} went from {early:g} to {late:g}"
        for name, (early, late) in levels(samples).items()
        if late - early > ALLOWED[name]
    ]


def soak(directory, seconds, samples=_SAMPLES, plan=PLAN):
    """Gives the run's report, each process's `levels`, and the slowest exit after SIGTERM."""
    taken = defaultdict(list)
    with Cast(plan, directory) as cast:
        port, began = urlsplit(cast.stage.url).port, time.monotonic()
        for number in range(1, samples + 1):
            time.sleep(max(0, began + seconds * number / samples - time.monotonic()))
            for process in cast.agents + cast.workers:
                assert process.poll() is None, f"{process.name} ended by itself: {process.output[-1500:]}"
                taken[process.name].append(sample(process.pid, port))
        cast.stop(cast.agents)
        report = judge(cast)
    report.violations += [f"growth: {name}: {grown}" for name in taken for grown in growth(taken[name])]
    return report, {name: levels(found) for name, found in taken.items()}, cast.slowest_exit
