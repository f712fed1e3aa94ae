"""What an owner adds to a turn, and a page of its sessions among many against few."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from statistics import median
from time import perf_counter

from benchmarks.suite.bench import Bench, require, shuffled
from benchmarks.suite.contenders import ROOMY
from benchmarks.suite.messages import Message, conversation, take
from benchmarks.suite.report import Check, Report, micros
from benchmarks.suite.wire import Wire
from memstore import MemStore, Owner

_PAGE = 20
_USAGE = {"model": "claude-haiku-5-5", "usage": {"input_tokens": 9000, "output_tokens": 150}}
_PIN = ("plan", "The customer is on the Business plan.")


def _timed(work: Callable[[], object]) -> float:
    start = perf_counter()
    work()
    return perf_counter() - start


def _turn(holder: MemStore | Owner, session_id: str, prompt: Message, reply: Message) -> None:
    with holder.session(session_id, policy=ROOMY).turn(prompt) as turn:
        turn.context()
        turn.append(reply | _USAGE)


def _turns(store: MemStore, seed: int) -> list[dict[str, Callable[[], None]]]:
    """For two new sessions of about 50 messages, each with a pin: its owner's, or its own."""
    owner, messages = store.owner("ada"), conversation("blocks", seed)
    holders: dict[str, MemStore | Owner] = {"With no owner": store, "With an owner": owner}
    history, pairs = take(messages, 41), [take(messages, 2) for _ in range(8)]
    owner.pin(*_PIN)
    store.session(f"With no owner {seed}").pin(*_PIN)
    for name, holder in holders.items():
        holder.session(f"{name} {seed}", policy=ROOMY).append(*history)
        for pair in pairs[:2]:
            _turn(holder, f"{name} {seed}", *pair)
    return [
        {name: partial(_turn, holder, f"{name} {seed}", *pair) for name, holder in holders.items()}
        for pair in pairs[2:]
    ]


def _page(owner: Owner) -> None:
    require(sum(bool(info.title) for info in owner.sessions(limit=_PAGE)) == _PAGE, "a page was short")


def run(bench: Bench) -> Report:
    samples, sizes = defaultdict(list), (100, bench.size(100_000, 500))
    with Wire(bench.port) as wire, MemStore(wire.url) as store:
        trips = {name: wire.traffic(turn).round_trips for name, turn in _turns(store, -1)[0].items()}
    with MemStore(bench.url) as store:
        for seed in range(bench.size(80, 3)):
            for turns in _turns(store, seed):
                for name in shuffled(turns):
                    samples[name].append(_timed(turns[name]))
        history = take(conversation("text"), 3)[1:]
        owners = {f"A page of {_PAGE} among {size:,}": store.owner(f"of {size}") for size in sizes}
        for size, owner in zip(sizes, owners.values(), strict=True):
            for _ in range(size):
                owner.session().append(*history)
        for _ in range(bench.size(300, 10)):
            for name in shuffled(owners):
                samples[name].append(_timed(partial(_page, owners[name])))
    with Wire(bench.port) as wire, MemStore(wire.url) as store:
        store.session().status()
        trips |= {
            name: wire.traffic(partial(_page, store.owner(o.name))).round_trips for name, o in owners.items()
        }

    times = {name: median(samples[name]) for name in trips}
    alone, owned, few, many = times.values()
    added = trips["With an owner"] - trips["With no owner"]
    checks = [
        Check("A turn with an owner, against one with none", owned / alone, "at most", 1.2),
        Check("Round trips that an owner adds to a turn", added, "at most", 1, "{:.0f}"),
        Check(f"A page of an owner's sessions among {sizes[1]:,}, against 100", many / few, "at most", 1.25),
    ]
    rows = [[name.replace("With", "A turn with"), micros(times[name]), str(trips[name])] for name in trips]
    return Report(checks, {"owners": [["Owners", "µs", "Round trips"], *rows]})
