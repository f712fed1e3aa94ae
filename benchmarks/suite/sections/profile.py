"""Where the time of an append and of a step goes, with the peers running in between as they do there."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from time import perf_counter
from typing import Any
from unittest.mock import patch

from benchmarks.suite.bench import Bench, shuffled
from benchmarks.suite.contenders import Bare, Contender, Ours, OursCold
from benchmarks.suite.messages import Message, conversation, take
from benchmarks.suite.peers import lineup
from benchmarks.suite.report import Report, micros
from memstore._context import build, runs
from memstore._context.render import Renderer
from memstore._context.seen import Viewer
from memstore._redis.connection.senders import DirectSender
from memstore._redis.rows import Codec
from memstore._sessions import append

_WIRE, _SCRIPTS, _REST = (
    "Sending, waiting and receiving, less the scripts",
    "The scripts, in Redis",
    "The rest, in Python",
)
_PARTS = {
    _WIRE: (DirectSender, "send"),
    "Checking and encoding messages": (append, "prepare_all"),
    "Estimating tokens": (append, "estimate_message"),
    "Decoding rows": (Codec, "rows"),
    "Checking and measuring them": (Viewer, "load"),
    "Finding plain rounds": (runs, "_plain_rounds"),
    "Pairing calls and binding thinking": (Renderer, "render"),
    "Copying the context for the caller": (build, "messages_of"),
}
_CASES = {
    "Append": (Ours, 50, False),
    "Warm at 50": (Ours, 50, True),
    "Warm at 500": (Ours, 500, True),
    "Cold at 50": (OursCold, 50, True),
    "Cold at 500": (OursCold, 500, True),
}


@contextmanager
def _stopwatches(spent: defaultdict[str, float]) -> Iterator[None]:
    def timed(part: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            start = perf_counter()
            result = function(*arguments)
            spent[part] += perf_counter() - start
            return result

        return call

    with ExitStack() as patches:
        for part, (owner, name) in _PARTS.items():
            patches.enter_context(patch.object(owner, name, timed(part, getattr(owner, name))))
        yield


def _script_seconds(bench: Bench) -> float:
    return float(bench.db.info("commandstats")["cmdstat_evalsha"]["usec"]) / 1e6


def _profile(
    bench: Bench, everyone: list[Contender], ours: type[Ours], size: int, is_step: bool
) -> dict[str, float]:
    contenders = [each for each in everyone if type(each) is ours or not isinstance(each, Ours)]

    def operate(contender: Contender, pair: list[Message]) -> float:
        return contender.step(*pair).seconds if is_step else contender.append(*pair)

    spent: defaultdict[str, float] = defaultdict(float)
    totals: Counter[str] = Counter()
    sessions, length = bench.size(5000 // size // 3, 1), size // 10
    for seed in range(sessions):
        messages = conversation("blocks", seed)
        history = take(messages, size - length - 1)
        for contender in contenders:
            contender.start(history[:-2])
            contender.step(*history[-2:])
        spent[_SCRIPTS] -= _script_seconds(bench)
        with _stopwatches(spent):
            for _ in range(length):
                pair = take(messages, 1 + is_step)
                totals.update({c.name: operate(c, pair) for c in shuffled(contenders)})
        spent[_SCRIPTS] += _script_seconds(bench)
    spent[_WIRE] -= spent[_SCRIPTS]
    parts = {part: spent[part] for part in (_SCRIPTS, *_PARTS)}
    parts[_REST] = totals[ours.name] - sum(parts.values())
    parts |= {"**memstore**": totals[ours.name], "Bare redis-py, in all": totals[Bare.name]}
    parts["The fastest peer, in all"] = min(
        (totals[each.name] for each in contenders if each.peer), default=0
    )
    return {part: seconds / (sessions * length) for part, seconds in parts.items()}


def run(bench: Bench) -> Report:
    with lineup(bench.url, OursCold) as contenders:
        columns = [_profile(bench, contenders, *case) for case in _CASES.values()]
    rows = [[part, *(micros(column[part]) for column in columns)] for part in columns[0]]
    return Report(tables={"profile": [["Mean µs, blocks", *_CASES], *rows]})
