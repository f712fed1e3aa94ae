"""Measure how often a tool call finds, in its context, the earlier identifiers that it uses.

    python benchmarks/identifiers.py tau-airline.jsonl

Each line of the file is an agent's run, with OpenAI chat messages under `messages`.
docs/benchmarks.md explains the method and the figures.
"""

import argparse
import json
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from _common import append_and_compact, throwaway_server, visible_text

from memstore import MemStore, MemStoreError, Policy
from memstore._formats.chat import to_anthropic
from memstore._messages.blocks import blocks_of_type
from memstore.policies import estimate_tokens

COLUMNS = ("window", "summary", "summary and list")
THE_LIST = re.compile(r"\n\nIdentifiers seen: .*(?=</summary>)")
RULES = {  # Which of a call's values count, among those that an earlier message has word for word.
    "values with a digit": lambda value: " " not in value and any(map(str.isdigit, value)),
    "codes too (JFK)": lambda value: " " not in value and (value.isupper() or any(map(str.isdigit, value))),
    "every string": lambda value: True,
}


def strings_in(value: Any) -> Iterator[str]:
    if isinstance(value, str) and len(value) >= 3:
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from strings_in(item)


def measure(
    store: MemStore, run: list[Any], policy: Policy, summarizer: str, system: str | None
) -> Counter[Any]:
    """Before each call, build the context that the model would have been sent."""
    session, window = store.session(policy=policy), store.session(policy=policy)
    counts: Counter[Any] = Counter()
    earlier = ""
    for message in run:
        if message["role"] == "assistant":
            windowed, compacted = (visible_text(s.context(system=system).messages) for s in (window, session))
            contexts = dict(zip(COLUMNS, (windowed, THE_LIST.sub("", compacted), compacted), strict=True))
        for call in blocks_of_type(message, "tool_use"):
            for rule, counts_as_identifier in RULES.items():
                used = [v for v in strings_in(call["input"]) if counts_as_identifier(v) and v in earlier]
                if used:
                    counts[rule] += 1
                    counts.update(
                        (rule, name) for name, text in contexts.items() if all(v in text for v in used)
                    )
        window.append(message)
        append_and_compact(session, message, summarizer)
        earlier += visible_text([message]) + "\n"
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file", type=Path)
    parser.add_argument("--summarizer", default="extractive")
    parser.add_argument("--tokens", type=int, default=2000, help="Policy.context_tokens")
    parser.add_argument("--summary-tokens", type=int, help="Policy.max_summary_tokens")
    parser.add_argument("--system", action="store_true", help="send the system prompt, on top of the budget")
    arguments = parser.parse_args()

    counts: Counter[Any] = Counter()
    with arguments.file.open("rb") as lines, throwaway_server() as url, MemStore(url) as store:
        for line in lines:
            messages = list(map(to_anthropic, json.loads(line)["messages"]))
            run = [message for message in messages if message["role"] != "system"]
            system = visible_text([m for m in messages if m["role"] == "system" and arguments.system]) or None
            tokens = arguments.tokens + (estimate_tokens([], system) if system else 0)
            policy = Policy(context_tokens=tokens, max_summary_tokens=arguments.summary_tokens)
            counts += measure(store, run, policy, arguments.summarizer, system)

    print(f"{'':20}calls  {'  '.join(COLUMNS)}")
    for rule in RULES:
        shares = (f"{counts[rule, name] / max(1, counts[rule]):{len(name) + 2}.1%}" for name in COLUMNS)
        print(f"{rule:20}{counts[rule]:5}{''.join(shares)}")


if __name__ == "__main__":
    try:
        main()
    except (MemStoreError, OSError) as error:
        raise SystemExit(str(error)) from None
