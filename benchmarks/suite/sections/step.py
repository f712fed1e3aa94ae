"""A step (append, context, append), warm and cold, with 50 and with 500 messages in the context."""

from collections import defaultdict
from contextlib import closing
from functools import partial
from statistics import median

from benchmarks.suite.bench import Bench, require, shuffled
from benchmarks.suite.contenders import (
    Bare,
    Contender,
    Ours,
    OursAsync,
    OursCold,
    OursInColdTurns,
    OursInTurns,
)
from benchmarks.suite.messages import KINDS, Kind, Message, conversation, take
from benchmarks.suite.peers import lineup
from benchmarks.suite.report import Check, Report, Table, micros
from benchmarks.suite.wire import Traffic, Wire, server_cpu

_TARGETS = {50: {Ours: 0.75, OursCold: 1.0}, 500: {Ours: 0.28, OursCold: 0.8}}  # Against the fastest peer.
_VARIANTS = (OursCold, OursInTurns, OursInColdTurns, OursAsync)
_DELAY = 0.001


def _warm(contender: Contender, history: list[Message]) -> None:
    """A new session that holds `history`, whose last four messages came in two steps."""
    contender.start(history[:-4])
    contender.step(*history[-4:-2])
    contender.step(*history[-2:])


def _medians(contenders: list[Contender], kind: Kind, size: int, steps: int) -> dict[str, float]:
    """A step adds two messages, so each session starts a little under `size` and is left a little over."""
    spread = size // 25 * 2
    sizes = range(size - spread, size + spread + 1, 2)
    samples = defaultdict(list)
    for seed in range(max(1, steps // len(sizes))):
        messages = conversation(kind, seed)
        history = take(messages, sizes[0] - 1)
        for contender in contenders:
            _warm(contender, history)
        for expected in sizes:
            pair = take(messages, 2)
            for contender in shuffled(contenders):
                seconds, held = contender.step(*pair)
                require(held == expected, f"{contender.name} gave {held} messages, not {expected}")
                samples[contender.name].append(seconds)
    return {contender.name: median(samples[contender.name]) for contender in contenders}


def _traffic(bench: Bench) -> dict[str, Traffic]:
    *history, prompt, reply = take(conversation("blocks"), 501)
    found = {}
    with Wire(bench.port) as wire, lineup(wire.url, *_VARIANTS) as contenders:
        for contender in contenders:
            _warm(contender, history)
            found[contender.name] = wire.traffic(partial(contender.step, prompt, reply))
    return found


def _delayed(bench: Bench) -> Table:
    """Through a proxy in a process of its own, which holds each request back."""
    with bench.python("-m", "benchmarks.suite.wire", bench.port, _DELAY) as proxy:
        proxy.wait_for("\n")
        with lineup(proxy.output.strip(), *_VARIANTS) as contenders:
            columns = [_medians(contenders, "blocks", size, bench.size(80, 5)) for size in _TARGETS]
    rows = [[name, *(micros(column[name]) for column in columns)] for name in columns[0]]
    return [
        [f"Step, with {_DELAY * 1000:g} ms on each round trip", *(f"{size} blocks, µs" for size in _TARGETS)],
        *rows,
    ]


def _redis_seconds(bench: Bench, contender: Contender) -> float:
    """Redis's processor time for a step, with nobody else at work."""
    messages = take(conversation("blocks"), 405)
    pairs, sessions = list(zip(messages[5::2], messages[6::2], strict=True)), bench.size(5, 1)
    with closing(contender):
        before = server_cpu(bench.db)
        for _ in range(sessions):
            _warm(contender, messages[:5])
            for pair in pairs:
                contender.step(*pair)
        return (server_cpu(bench.db) - before) / (sessions * (len(pairs) + 2))


def run(bench: Bench) -> Report:
    cases = [(size, kind) for size in _TARGETS for kind in KINDS]
    with lineup(bench.url, *_VARIANTS) as contenders:
        seconds = {
            (size, kind): _medians(contenders, kind, size, bench.size(170, 10)) for size, kind in cases
        }
    peers, traffic = [contender.name for contender in contenders if contender.peer], _traffic(bench)

    report = Report()
    for (size, kind), times in seconds.items():
        for ours, target in _TARGETS[size].items() if peers and kind == "blocks" else ():
            fastest = min(peers, key=times.__getitem__)
            what = f"Step at {size}, {ours.name}: time against the fastest peer, {fastest}"
            report.checks.append(Check(what, times[ours.name] / times[fastest], "at most", target))
        if kind == "blocks":
            report.bars[f"{size} messages in the context"] = times
    share = traffic[Ours.name].bytes / traffic[Bare.name].bytes
    report.checks += [
        Check("Step at 500: bytes against bare redis-py", share, "at most", 0.1, "{:.3f}×"),
        *(
            Check(f"Round trips of {turns.name}", traffic[turns.name].round_trips, "at most", 3, "{:.0f}")
            for turns in (OursInTurns, OursInColdTurns)
        ),
    ]
    table = [["Step", *(f"{size} {kind}, µs" for size, kind in cases), "Round trips", "Bytes at 500"]]
    for name, counts in traffic.items():
        table.append([name, *(micros(seconds[case][name]) for case in cases), *(f"{n:,}" for n in counts)])
    report.tables["step"], report.tables["delayed"] = table, _delayed(bench)
    report.figures["step_redis_seconds"] = _redis_seconds(bench, Ours(bench.url))
    report.figures["turn_redis_seconds"] = _redis_seconds(bench, OursInTurns(bench.url))
    return report
