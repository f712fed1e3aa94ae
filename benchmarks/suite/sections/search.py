"""A search by words from a cold process, of a long history against a short one, in one session or in many."""

import random
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from itertools import accumulate
from statistics import median
from time import perf_counter

from benchmarks.suite.bench import Bench, require, shuffled
from benchmarks.suite.messages import Message
from benchmarks.suite.report import Check, Report
from benchmarks.suite.wire import Wire, memory_of
from memstore import Hit, MemStore

_VOCABULARY, _BYTES, _IN_A_SESSION = 50_000, 600, 100
_SYLLABLES = [first + vowel for first in "bcdfghklmnprstvw" for vowel in "aeiou"]
_ENDINGS = ["", "", "", "", "s", "ed", "ing", "n", "r", "t"]
_QUERIES = {  # The ranks that each word of a query is drawn from. The commonest word is at 0.
    "A rare word": [(20_000, 50_000)],
    "Two middling words": [(500, 5_000)] * 2,
    "Three of the commonest": [(0, 10)] * 3,
    "A question": [(0, 10), (10, 100), (10, 100), (100, 1_000), (1_000, 10_000), (10_000, 50_000)],
}


def _vocabulary(chance: random.Random) -> list[str]:
    """Made-up words. As in English, the common ones are short."""
    words: dict[str, None] = {}
    while len(words) < _VOCABULARY:
        length = 1 if len(words) < 60 else 2 if len(words) < 3_000 else 3
        words["".join(chance.choices(_SYLLABLES, k=length)) + chance.choice(_ENDINGS)] = None
    return list(words)


def _messages(chance: random.Random, words: list[str], count: int) -> list[Message]:
    """Words fall by Zipf's law, and every tenth message has an identifier of its own."""
    weights = list(accumulate(1 / rank for rank in range(1, len(words) + 1)))
    texts = (" ".join(chance.choices(words, cum_weights=weights, k=_BYTES // 5)) for _ in range(count))
    return [
        {
            "role": ("user", "assistant")[seq % 2],
            "content": (f"ORD-{seq:06} " * (seq % 10 == 0) + text)[:_BYTES],
        }
        for seq, text in enumerate(texts)
    ]


def _search(store: MemStore, size: int, is_owners: bool) -> Callable[[str], list[Hit]]:
    return (store.owner(f"of {size}") if is_owners else store.session(f"of {size}")).search


def run(bench: Bench) -> Report:
    chance, (few, many) = random.Random(1), bench.size((10_000, 100_000), (1000, 3000))
    words = _vocabulary(chance)
    messages = _messages(chance, words, many)
    with MemStore(bench.url, enabled=False) as store:
        for size in (few, many):
            for start in range(0, size, _IN_A_SESSION):
                some = messages[start : start + _IN_A_SESSION]
                store.session(f"of {size}").append(*some)
                store.owner(f"of {size}").session(f"part {start} of {size}").append(*some)
    with bench.python("-m", "memstore", "worker", "--burst", "--summarizer", "extractive") as worker:
        worker.finish()
    require(bench.db.exists(f"memstore:owner:{{of {many}}}:search"), "the worker made no index")

    queries = {
        name: [" ".join(words[chance.randrange(*span)] for span in spans) for _ in range(bench.size(25, 3))]
        for name, spans in _QUERIES.items()
    }
    queries["An identifier"] = [f"ORD-{chance.randrange(0, few, 10):06}" for _ in queries["A question"]]
    cases = [(size, is_owners) for is_owners in (False, True) for size in (few, many)]
    times, read = defaultdict(list), defaultdict(list)
    with (
        Wire(bench.port) as wire,
        MemStore(bench.url, cache_bytes=0) as store,
        MemStore(wire.url, cache_bytes=0) as counted,
    ):
        for name, asked in queries.items():
            for query in asked:
                for case in cases:
                    read[name, case].append(wire.traffic(partial(_search(counted, *case), query)).bytes)
                for case in shuffled(cases):
                    start = perf_counter()
                    _search(store, *case)(query)
                    times[name, case].append(perf_counter() - start)

    heading = [f"{size:,} in {size // _IN_A_SESSION if is_owners else 1:,}" for size, is_owners in cases]
    table = [["Messages, in how many sessions", *heading]]
    for name in queries:
        table.append(
            [
                name,
                *(
                    f"{median(times[name, c]) * 1000:.1f} ms, {median(read[name, c]) / 1000:.0f} kB"
                    for c in cases
                ),
            ]
        )
    logs = [
        memory_of(bench.db, f"memstore:{{{'part * ' * is_owners}of {size}}}:messages")
        for size, is_owners in cases
    ]
    indexes = [
        memory_of(bench.db, f"memstore:{'owner:' * is_owners}{{of {size}}}:search")
        for size, is_owners in cases
    ]
    table.append(
        ["The index, against the log's memory", *(f"{a / b:.0%}" for a, b in zip(indexes, logs, strict=True))]
    )
    checks = [Check("An owner's index, against its logs' memory", indexes[-1] / logs[-1], "at most", 0.3)]
    checks.append(
        Check(
            "Bytes of index for short sessions",
            memory_of(bench.db, "memstore:{part *}:search"),
            "at most",
            0,
            "{:.0f}",
        )
    )
    for is_owners, where in ((False, "one session"), (True, "an owner's sessions")):
        growth = max(
            median(times[n, (many, is_owners)]) / median(times[n, (few, is_owners)]) for n in queries
        )
        most = max(median(read[name, (many, is_owners)]) for name in queries) / 1000
        checks += [
            Check(
                f"A cold search of {where}, {many:,} against {few:,}: the worst query", growth, "at most", 2
            ),
            Check(f"What a cold search of {where} reads: the worst query", most, "at most", 200, "{:.0f} kB"),
        ]
    return Report(checks, {"search": table})
