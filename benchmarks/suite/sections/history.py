"""A step on a new history, on one that fills the default budget, and on a very long one."""

from collections import defaultdict
from collections.abc import Iterator
from statistics import mean, median

from benchmarks.suite.bench import Bench, require, shuffled, wait_until
from benchmarks.suite.contenders import Step, timed_step
from benchmarks.suite.messages import Message, conversation, fill, take
from benchmarks.suite.report import Check, Report, micros
from benchmarks.suite.summarizers import taking
from memstore import MemStore, Policy, Session

_POLICY = Policy(cooldown=0)
_NEW, _OWN = 10, 2_000
_TARGETS = {"warm": 1.25, "cold": 1.25}

Histories = dict[int, tuple[Session, Iterator[Message]]]


def _cold_step(url: str, session_id: str, pair: list[Message]) -> Step:
    """By a store that is connected, but has never seen the session."""
    with MemStore(url) as store:
        store.session().status()
        return timed_step(store.session(session_id), *pair)


def _fill(session: Session, messages: Iterator[Message], number: int) -> None:
    """Writing a million messages would take longer than storing them, so the early ones are repeats."""
    repeats = (number - _OWN) // _OWN
    fill(session, messages, 1)
    early = take(messages, _OWN * (repeats > 0))
    for _ in range(repeats):
        session.append(*early)
    fill(session, messages, number - 1 - len(early) * repeats)


def _new_history(store: MemStore, seed: int) -> tuple[Session, Iterator[Message]]:
    """A session whose next context has about `_NEW` messages. It serves for one step, which outgrows it."""
    session, messages = store.session(policy=_POLICY), conversation("blocks", seed)
    fill(session, messages, _NEW - 3 + 2 * (seed % 3))
    session.context()  # So that the store has seen it.
    return session, messages


def _let_workers_catch_up(histories: Histories) -> None:
    def caught_up() -> bool:
        statuses = [session.status() for session, _ in histories.values()]
        return all(s.tokens < (s.policy.compact_at_tokens or 0) and not s.lock_holder for s in statuses)

    wait_until(caught_up, "the worker to catch up")


def _measure(
    bench: Bench, store: MemStore, histories: Histories, steps: int, workers: bool
) -> dict[tuple[str, int], list[Step]]:
    samples = defaultdict(list)
    for state in _TARGETS:
        for seed in range(steps):
            turns = histories | {_NEW: _new_history(store, seed)}
            for size, (session, messages) in shuffled(turns.items()):
                if workers:  # As between real steps, which are seconds apart.
                    _let_workers_catch_up(histories)
                pair = take(messages, 2)
                step = (
                    timed_step(session, *pair) if state == "warm" else _cold_step(bench.url, session.id, pair)
                )
                samples[state, size].append(step)
    require(all(bool(session.summaries()) == workers for session, _ in histories.values()), "wrong summaries")
    return samples


def run(bench: Bench) -> Report:
    short, long = sizes = (1_000, bench.size(1_000_000, 3_000))
    steps = bench.size(150, 10)  # Enough for the context to grow and be cut, twice or more.
    with MemStore(bench.url) as store:
        histories = {size: (store.session(policy=_POLICY), conversation("blocks")) for size in sizes}
        for size, (session, messages) in histories.items():
            _fill(session, messages, size - 2 * steps + 1)
        cases = {"no workers": _measure(bench, store, histories, steps, workers=False)}

        histories[short] = store.session(policy=_POLICY), conversation("blocks")
        fill(*histories[short], short - 2 * steps + 1)
        # In large chunks, since a worker would need thousands of calls for the longest.
        histories[long][0].configure(chunk_tokens=5_000_000)
        with bench.workers(1, **taking(0)):
            _let_workers_catch_up(histories)
            for session, _ in histories.values():  # So that the two contexts grow and shrink together.
                session.compact(lambda request: "So far, so good.")
            cases["a worker"] = _measure(bench, store, histories, steps, workers=True)

    checks = []
    shown = (_NEW, *sizes)
    table = [["Step", *(f"At {size:,}, µs" for size in shown), "Messages in each context, mean"]]
    for case, samples in cases.items():
        for state, target in _TARGETS.items():
            times = [median(step.seconds for step in samples[state, size]) for size in shown]
            held = [f"{mean(step.messages for step in samples[state, size]):.0f}" for size in shown]
            what = f"Step at {long:,} messages against {short:,}: {state}, {case}"
            checks.append(Check(what, times[2] / times[1], "at most", target))
            table.append([f"{state.title()}, {case}", *map(micros, times), ", ".join(held)])
    return Report(checks, {"history": table})
