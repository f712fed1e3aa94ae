"""`get_items()` of the adapter for the OpenAI Agents SDK, beside that SDK's own `RedisSession`."""

from contextlib import closing
from statistics import median
from time import perf_counter
from typing import Any

from benchmarks.suite.bench import Bench, Skipped, require, shuffled
from benchmarks.suite.contenders import ROOMY
from benchmarks.suite.messages import conversation, take
from benchmarks.suite.peers import OpenAIAgents
from benchmarks.suite.report import Check, Report, micros
from memstore import AsyncMemStore

_SIZES = (50, 500)


async def _medians(bench: Bench, peer: OpenAIAgents, size: int) -> list[float]:
    """Before each read an exchange is added, as a run adds one."""
    from memstore.integrations.openai_agents import Session

    times: list[list[float]] = [[], []]
    async with AsyncMemStore(bench.url) as store:
        for seed in range(bench.size(12, 1)):
            peer.open(f"{size}-{seed}")
            sessions: list[Any] = [Session(store.session(policy=ROOMY)), peer.session]
            items = list(map(peer.native, take(conversation("blocks", seed), size + 11)))
            for session in sessions:
                await session.add_items(items[: size - 9])
                await session.get_items()
            for held in range(size - 7, size + 10, 2):
                for session, taken in shuffled(zip(sessions, times, strict=True)):
                    await session.add_items(items[held - 2 : held])
                    start = perf_counter()
                    given = await session.get_items()
                    taken.append(perf_counter() - start)
                    require(given == items[:held], "get_items() did not give what was added")
    return list(map(median, times))


def run(bench: Bench) -> Report:
    try:
        peer = OpenAIAgents(bench.url)
    except ModuleNotFoundError:
        raise Skipped("openai-agents is not installed") from None
    with closing(peer):
        times = {size: peer.loop.run_until_complete(_medians(bench, peer, size)) for size in _SIZES}
    ours, theirs = times[_SIZES[-1]]
    rows = [[f"{size} items", *map(micros, pair)] for size, pair in times.items()]
    return Report(
        [Check(f"`get_items()` at {_SIZES[-1]} items, against `RedisSession`", ours / theirs, "at most", 1)],
        {"adapter": [["`get_items()`", "memstore, µs", "`RedisSession`, µs"], *rows]},
    )
