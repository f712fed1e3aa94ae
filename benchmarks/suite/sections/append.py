"""One append, beside a bare RPUSH and the peers."""

from collections import defaultdict
from functools import partial
from statistics import median

from benchmarks.suite.bench import Bench, shuffled
from benchmarks.suite.contenders import Bare, Ours, OursAsync
from benchmarks.suite.messages import KINDS, conversation, take
from benchmarks.suite.peers import lineup
from benchmarks.suite.report import Check, Report, micros
from benchmarks.suite.wire import Traffic, Wire


def _traffic(bench: Bench) -> dict[str, Traffic]:
    *history, message = take(conversation("text"), 4)
    found = {}
    with Wire(bench.port) as wire, lineup(wire.url, OursAsync) as contenders:
        for contender in contenders:
            contender.start(history)
            found[contender.name] = wire.traffic(partial(contender.append, message))
    return found


def run(bench: Bench) -> Report:
    samples = defaultdict(list)
    with lineup(bench.url, OursAsync) as contenders:
        for seed in range(bench.size(8, 1)):
            for kind in KINDS:
                messages = conversation(kind, seed)
                history = take(messages, 5)
                for contender in contenders:
                    contender.start(history)
                for message in take(messages, bench.size(100, 40)):
                    for contender in shuffled(contenders):
                        samples[contender.name, kind].append(contender.append(message))
    seconds, traffic = {key: median(times) for key, times in samples.items()}, _traffic(bench)

    checks = [Check("Append: round trips", traffic[Ours.name].round_trips, "at most", 1, "{:.0f}")]
    for kind in KINDS:
        ratio = seconds[Ours.name, kind] / seconds[Bare.name, kind]
        checks.append(Check(f"Append, {kind}: time against a bare `RPUSH`", ratio, "at most", 2))
    table = [["Append", *(f"{kind.title()}, µs" for kind in KINDS), "Round trips", "Bytes"]]
    for name, counts in traffic.items():
        table.append([name, *(micros(seconds[name, kind]) for kind in KINDS), *(f"{n:,}" for n in counts)])
    return Report(checks, {"append": table})
