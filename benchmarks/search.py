"""Measure how search scales: warm against a history a tenth as long, and cold against reading it.

    python benchmarks/search.py [--messages 100000] [--bytes 600]

The two sides of each ratio are timed in turn, so that a busy machine slows both alike.
"""

import argparse
import random
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import accumulate
from statistics import median

from _common import throwaway_server

from memstore import MemStore, Session

VOCABULARY = 50_000
SYLLABLES = [first + vowel for first in "bcdfghklmnprstvw" for vowel in "aeiou"]
ENDINGS = ["", "", "", "", "s", "ed", "ing", "n", "r", "t"]
QUERIES = {  # The ranks that each word of a query is drawn from. The commonest word is at 0.
    "rare word": [(20_000, 50_000)],
    "middling words": [(500, 5_000)] * 2,
    "common word": [(10, 100)],
    "commonest words": [(0, 10)] * 3,
    "question": [(0, 10), (10, 100), (10, 100), (100, 1_000), (1_000, 10_000), (10_000, 50_000)],
}
QUERIES_OF_A_KIND = 40


def make_vocabulary(chance: random.Random) -> list[str]:
    """Made-up words. As in English, the common ones are short."""
    words: dict[str, None] = {}
    while len(words) < VOCABULARY:
        length = 1 if len(words) < 60 else 2 if len(words) < 3_000 else 3
        words["".join(chance.choices(SYLLABLES, k=length)) + chance.choice(ENDINGS)] = None
    return list(words)


def make_messages(chance: random.Random, words: list[str], count: int, size: int) -> Iterator[dict[str, str]]:
    """Words fall by Zipf's law, and every tenth message has an identifier of its own."""
    weights = list(accumulate(1 / rank for rank in range(1, len(words) + 1)))
    for seq in range(count):
        text = " ".join(chance.choices(words, cum_weights=weights, k=size // 5 + 1))
        text = f"ORD-{seq:06} {text}" if seq % 10 == 0 else text
        yield {"role": ("user", "assistant")[seq % 2], "content": text[:size]}


def seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def report(name: str, pairs: list[tuple[float, float]]) -> None:
    base, measured = (median(side) * 1000 for side in zip(*pairs, strict=True))
    print(f"{name:20}{base:10.2f} ms{measured:10.2f} ms{measured / base:8.1f} times", flush=True)


def cold_pair(url: str, query: str) -> tuple[float, float]:
    with MemStore(url) as store:
        session = store.session("long")
        return seconds(lambda: sum(1 for _ in session.history())), seconds(partial(session.search, query))


def append_and_search(session: Session, query: str) -> None:
    session.append(query)
    session.search(query)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--messages", type=int, default=100_000)
    parser.add_argument("--bytes", type=int, default=600, help="the size of a message")
    parser.add_argument("--cold-runs", type=int, default=3)
    arguments = parser.parse_args()
    chance, few = random.Random(1), arguments.messages // 10
    words = make_vocabulary(chance)
    messages = list(make_messages(chance, words, arguments.messages, arguments.bytes))
    queries = {
        name: [" ".join(words[chance.randrange(*span)] for span in spans) for _ in range(QUERIES_OF_A_KIND)]
        for name, spans in QUERIES.items()
    }
    queries["identifier"] = [f"ORD-{chance.randrange(0, few, 10):06}" for _ in range(QUERIES_OF_A_KIND)]

    with throwaway_server() as url, MemStore(url) as store:
        short, long = store.session("short"), store.session("long")
        for session, own in ((short, messages[:few]), (long, messages)):
            for start in range(0, len(own), 500):
                session.append(*own[start : start + 500])
        del messages, own

        print(f"{'':20}{'history()':>13}{'search':>13}")
        report("cold", [cold_pair(url, query) for query in queries["question"][: arguments.cold_runs]])

        for session in (short, long):
            session.search("warm")
        cached, limit = store._backend.cache.size, store._backend.settings.cache_bytes
        print(f"\nThe cache holds {cached / 2**20:.1f} of {limit / 2**20:.0f} MiB.\n")
        print(f"{'warm':20}{few:13,}{arguments.messages:13,}")
        for name, asked in queries.items():
            report(
                name, [(seconds(partial(short.search, q)), seconds(partial(long.search, q))) for q in asked]
            )
        report(
            "append and question",
            [
                (seconds(partial(append_and_search, short, q)), seconds(partial(append_and_search, long, q)))
                for q in queries["question"]
            ],
        )


if __name__ == "__main__":
    main()
