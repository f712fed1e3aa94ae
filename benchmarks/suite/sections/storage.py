"""What the archive saves in memory and costs a first turn, and what encryption costs a step."""

import json
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, cycle
from statistics import median
from time import perf_counter

from benchmarks.suite.bench import Bench, Skipped, require, shuffled
from benchmarks.suite.contenders import ROOMY, timed_step
from benchmarks.suite.messages import Message, conversation, take
from benchmarks.suite.report import Check, Report, micros
from benchmarks.suite.sections.tokens import FILE
from memstore import MemStore, Session
from memstore._formats.chat import to_anthropic
from memstore._storage.sealing import new_key

_IDLE_LENGTH, _TAIL = 30, 60


def _runs(bench: Bench) -> list[list[Message]]:
    if not bench.data:
        raise Skipped(f"give --data, a folder with {FILE}")
    runs = (
        map(to_anthropic, json.loads(line)["messages"])
        for line in (bench.data / FILE).read_bytes().splitlines()
    )
    return [[message for message in run if message["role"] != "system"] for run in runs]


def _memory(bench: Bench) -> tuple[int, int]:
    """What Redis holds for good, and the search indexes apart."""
    keys = [key for key in set(bench.db.scan_iter("memstore:*", count=1000)) if not key.endswith(b":ops")]
    with bench.db.pipeline(transaction=False) as pipeline:
        for key in keys:
            pipeline.memory_usage(key, samples=0)
        sizes = dict(zip(keys, pipeline.execute(), strict=True))
    indexes = sum(size for key, size in sizes.items() if key.endswith(b":search"))
    return sum(sizes.values()) - indexes, indexes


def _saving(bench: Bench, name: str, count: int) -> tuple[float, list[str]]:
    """Of all that is stored now. A real worker archives it."""
    folder, work = bench.folder / f"archive {count}", ("-m", "memstore", "worker", "--burst")
    sizes = []
    for url in ("", folder.as_uri()):
        with bench.python(*work, MEMSTORE_SUMMARIZER="extractive", MEMSTORE_ARCHIVE_URL=url) as worker:
            require(worker.process.wait() == 0, f"the worker failed:\n{worker.output[-2000:]}")
        held, indexes = _memory(bench)
        sizes.append(held)
    sizes += [indexes, sum(path.stat().st_size for path in folder.rglob("*.zst"))]
    require(sizes[-1], "nothing was archived")
    before, after, indexes, objects = (f"{size / count / 1000:,.1f}" for size in sizes)
    return sizes[1] / sizes[0], [name, before, after, f"{sizes[1] / sizes[0]:.1%}", indexes, objects]


def _savings(bench: Bench, report: Report) -> None:
    runs, (sessions, length) = _runs(bench), bench.size((10_000, 100_000), (200, 3000))
    with MemStore(bench.url) as store:
        messages = cycle(chain.from_iterable(runs))
        for _ in range(sessions):
            store.session(archive_after=0).append(*take(messages, _IDLE_LENGTH))
        idle, idle_row = _saving(bench, f"Each of {sessions:,} idle sessions of 30 messages", sessions)

        bench.reset()
        session, runs_in_turn = store.session(), cycle(runs)
        while (status := session.status()).messages < length:
            if status.tokens >= (status.policy.compact_at_tokens or 0):  # As a worker that is never behind.
                require(session.compact("extractive").summaries, "the session was not summarised")
            session.append(*next(runs_in_turn))
        live, live_row = _saving(bench, f"One live session of {length:,} messages", 1)
    report.checks += [
        Check("Redis memory of idle sessions, archived against not", idle, "at most", 0.1, "{:.1%}"),
        Check("Redis memory of a long live session, archived against not", live, "at most", 0.05, "{:.1%}"),
    ]
    heading = [
        "Memory, kB",
        "Without an archive",
        "With one",
        "Share",
        "The search index, apart",
        "The objects",
    ]
    report.tables["archive"] = [heading, idle_row, live_row]


def _with_a_tail(store: MemStore, length: int, messages: Iterator[Message]) -> Session:
    session = store.session(chunk_tokens=5_000_000)
    session.append(*take(messages, length - _TAIL + 1))
    session.compact(lambda request: "So far, so good.")
    session.append(*take(messages, _TAIL))
    return session


def _first_turns(bench: Bench, report: Report) -> None:
    """Each is made on a new copy, by a process that has not seen it."""
    url, sizes, samples = (bench.folder / "idle").as_uri(), (100, bench.size(10_000, 600)), defaultdict(list)
    with MemStore(bench.url, archive_url=url) as store:
        messages = {size: conversation("blocks") for size in sizes}
        sessions = {size: _with_a_tail(store, size, messages[size]) for size in sizes}
        pairs = {size: take(messages[size], 2) for size in sizes}
        for _ in range(bench.size(25, 2)):
            copies = {(size, idle): sessions[size].fork() for size in sizes for idle in (False, True)}
            for size in sizes:
                copies[size, True].archive()
            with MemStore(bench.url, archive_url=url) as cold:
                cold.session().status()
                for case in shuffled(copies):
                    (prompt, reply), start = pairs[case[0]], perf_counter()
                    with cold.session(copies[case].id).turn(prompt) as turn:
                        turn.context()
                        turn.append(reply)
                    samples[case].append(perf_counter() - start)
            for copy in copies.values():
                copy.delete()
    times = {case: median(each) for case, each in samples.items()}
    what = f"The first turn on an idle session of {sizes[1]:,} messages, against 100"
    report.checks.append(Check(what, times[sizes[1], True] / times[100, True], "at most", 1.25))
    report.tables["waking"] = [
        ["A cold turn", *(f"At {size:,} messages, µs" for size in sizes)],
        ["In Redis", *(micros(times[size, False]) for size in sizes)],
        ["Archived whole, in a folder", *(micros(times[size, True]) for size in sizes)],
    ]


def _sealed_steps(bench: Bench, report: Report) -> None:
    settings, samples = {"Plain": [], "Sealed": [new_key()]}, defaultdict(list)
    for seed in range(bench.size(60, 2)):
        for size in (50, 500):
            messages = conversation("blocks", seed)
            history, pairs = take(messages, size - 5), [take(messages, 2) for _ in range(6)]
            stores = {name: MemStore(bench.url, encryption_keys=keys) for name, keys in settings.items()}
            for name, store in stores.items():
                with MemStore(bench.url, encryption_keys=settings[name]) as writer:
                    writer.session(f"{name} {size} {seed}", policy=ROOMY).append(*history)
                store.session().status()
            for number, pair in enumerate(pairs):
                for name in shuffled(stores):
                    step = timed_step(stores[name].session(f"{name} {size} {seed}", policy=ROOMY), *pair)
                    if number != 1:  # The second read builds the cache.
                        samples["Warm" if number else "Cold", size, name].append(step.seconds)
            for store in stores.values():
                store.close()
    table = [["Step", "Plain, µs", "Sealed, µs", "Ratio"]]
    for state in ("Warm", "Cold"):
        for size in (50, 500):
            plain, sealed = (median(samples[state, size, name]) for name in settings)
            table.append(
                [f"{state}, at {size} messages", micros(plain), micros(sealed), f"{sealed / plain:.2f}×"]
            )
            what = f"A sealed step against a plain one: {state.lower()}, at {size}"
            report.checks.append(Check(what, sealed / plain, "at most", 1.2))
    report.tables["sealed"] = table


def run(bench: Bench) -> Report:
    report = Report()
    for measure in (_savings, _first_turns, _sealed_steps):
        measure(bench, report)
        bench.reset()
    return report
