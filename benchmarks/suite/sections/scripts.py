"""The work that each operation's scripts give Redis, on a long history against a short one."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from statistics import median

from benchmarks.suite.bench import Bench, require, shuffled
from benchmarks.suite.messages import Message, conversation, fill, take
from benchmarks.suite.report import Check, Report, micros
from benchmarks.suite.wire import server_work
from memstore import MemStore, Policy, Session

_POLICY = Policy(chunk_tokens=150_000)


def _compact(session: Session) -> None:
    outcome = session.compact(lambda request: "So far, so good.")
    require(outcome.outcome == "compacted", f"a compaction did not happen: {outcome.reason}")


def operations(
    session: Session, uncached: Session, messages: Iterator[Message]
) -> dict[str, Callable[[], object]]:
    """To be run in this order, any number of times. `uncached` is the session in a store with no cache."""
    last = 0

    def append() -> None:
        nonlocal last
        last = session.append(*take(messages, 8))

    def turn() -> None:
        with session.turn("Anything else?") as held:
            held.context()
            held.append("No.", role="assistant")

    def mail() -> None:
        session.mailbox.send("reader", "The parcel has left.")

    return {
        "context after an undo": session.context,
        "append": append,
        "warm context": session.context,
        "cold context": uncached.context,
        "turn": turn,
        "status": session.status,
        "pin": lambda: session.pin("rule", "Answer in French."),
        "send": mail,
        "rewind": lambda: session.rewind(last + 1),
        "redact": lambda: session.redact(last),
        "compact": lambda: _compact(session),
    }


def run(bench: Bench) -> Report:
    short, long = sizes = (1_000, bench.size(100_000, 3_000))
    samples = defaultdict(list)
    with MemStore(bench.url) as store, MemStore(bench.url, cache_bytes=0) as uncached:
        by_size = {}
        for size in sizes:
            session, messages = store.session(agent="writer", policy=_POLICY), conversation("blocks")
            fill(session, messages, size + 1)
            _compact(session)
            by_size[size] = operations(session, uncached.session(session.id, agent="writer"), messages)
        for _ in range(bench.size(41, 5)):
            for name in by_size[short]:
                for size in shuffled(sizes):
                    samples[name, size].append(server_work(bench.db, by_size[size][name]))

    table = [["Operation", *(f"{what} at {size:,}" for what in ("Commands", "Script µs") for size in sizes)]]
    growth: dict[str, list[float]] = {"commands": [], "time": []}
    for name in by_size[short]:
        commands = [median(work.commands for work in samples[name, size]) for size in sizes]
        times = [median(work.script_seconds for work in samples[name, size]) for size in sizes]
        growth["commands"].append(commands[1] / commands[0])
        growth["time"].append(times[1] / times[0] if times[0] else 1)  # It may have run no script.
        table.append([name, *(f"{count:.0f}" for count in commands), *map(micros, times)])
    checks = [
        Check(
            f"Scripts' {what} at {long:,} messages against {short:,}: the worst operation",
            max(growth[what]),
            "at most",
            target,
        )
        for what, target in (("commands", 1), ("time", 1.25))
    ]
    return Report(checks, {"scripts": table})
