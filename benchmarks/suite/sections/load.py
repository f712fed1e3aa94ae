"""Turns a second with 50 connections at work, as fast as this machine's cores let them go."""

import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from time import perf_counter

from benchmarks.suite.bench import Bench
from benchmarks.suite.contenders import Bare, Contender, OursInTurns
from benchmarks.suite.messages import conversation, take
from benchmarks.suite.report import Check, Report, micros
from benchmarks.suite.wire import server_cpu

_KINDS: dict[str, type[Contender]] = {kind.name: kind for kind in (OursInTurns, Bare)}
_PROCESSES, _THREADS, _STEPS, _HISTORY = 2, 25, 6, 43


def _work(name: str, url: str, sessions: int) -> None:
    """Each thread has a connection, and some sessions of about 50 messages that it has read before."""
    messages = take(conversation("blocks"), _HISTORY + 2 * _STEPS)
    pairs = list(zip(messages[_HISTORY::2], messages[_HISTORY + 1 :: 2], strict=True))

    def prepare(contender: Contender) -> tuple[Contender, list[str]]:
        keys = []
        for _ in range(sessions):
            contender.start(messages[: _HISTORY - 2])
            contender.step(*messages[_HISTORY - 2 : _HISTORY])
            keys.append(contender.key)
        return contender, keys

    def converse(contender: Contender, keys: list[str]) -> None:
        for pair in pairs:
            for contender.key in keys:
                contender.step(*pair)

    prepared = [prepare(_KINDS[name](url)) for _ in range(_THREADS)]
    print("ready")
    sys.stdin.read()
    with ThreadPoolExecutor(_THREADS) as threads:
        list(threads.map(converse, *zip(*prepared, strict=True)))
    print("done")


def _measure(bench: Bench, name: str) -> tuple[float, float]:
    """Steps a second, and Redis's processor time for each."""
    sessions = bench.size(25, 1)
    with ExitStack() as stack:
        command = ("-m", __name__, name, bench.url, sessions)
        children = [stack.enter_context(bench.python(*command)) for _ in range(_PROCESSES)]
        for child in children:
            child.wait_for("ready")
        started, cpu = perf_counter(), server_cpu(bench.db)
        for child in children:
            child.close_input()
        for child in children:
            child.wait_for("done")
        steps = _PROCESSES * _THREADS * sessions * _STEPS
        return steps / (perf_counter() - started), (server_cpu(bench.db) - cpu) / steps


def run(bench: Bench) -> Report:
    found = {name: _measure(bench, name) for name in _KINDS}
    ratio = found[OursInTurns.name][1] / found[Bare.name][1]
    rows = [[name, f"{rate:,.0f}", micros(cpu)] for name, (rate, cpu) in found.items()]
    return Report(
        [
            Check(
                "Redis's processor time for a warm turn at 50 connections, against a bare step",
                ratio,
                "at most",
                3,
            )
        ],
        {"load": [["50 connections, 50 messages", "A second", "Redis's processor, µs each"], *rows]},
    )


if __name__ == "__main__":
    _work(sys.argv[1], sys.argv[2], int(sys.argv[3]))
