"""Measure the token estimate, or fit its text costs again. docs/benchmarks.md explains the figures.

    python benchmarks/tokens.py --recorded FILE.jsonl    against counts that the API reported
    python benchmarks/tokens.py TEXT...                  against ctok, grouped by folder name
    python benchmarks/tokens.py --fit TEXT...            print new costs for the estimate

A recorded row has `request` (`messages`, `system`, `tools`), `model`, `status`, `response_content` and
`input_tokens`.
Texts need the package ctok (Python 3.12+); fitting also needs numpy and scipy.
"""

import argparse
import json
import re
import sys
import timeit
from collections import Counter, defaultdict
from collections.abc import Iterator
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import Any

from _common import throwaway_server

from memstore import MemStore
from memstore._messages import tokens as _tokens
from memstore._messages.blocks import blocks_of

NEWER_TOKENIZER = "4.8"
MARGIN = 1.14
SCALE = MARGIN * _tokens._UNIT
PIECE = re.compile(r".{1,60}\S{0,60}", re.DOTALL)
FULL_WEIGHT_CHARACTERS = 4000


def report(name: str, ratios: list[float]) -> None:
    if ratios:
        low = sum(ratio < 1 for ratio in ratios)
        print(
            f"{name:28} n={len(ratios):<4} too low {low:3} ({low / len(ratios):5.1%})  "
            f"min {min(ratios):.2f}  median {median(ratios):.2f}  max {max(ratios):.2f}"
        )


def is_plain(message: dict[str, Any]) -> bool:
    return all(
        block["type"] in ("text", "tool_use") or (block["type"] == "tool_result" and is_plain(block))
        for block in blocks_of(message)
    )


def ran_a_server_tool(row: dict[str, Any]) -> bool:
    """Then the reported count covers several model calls."""
    return any(block["type"].endswith("_tool_result") for block in row["response_content"] or [])


def measure_recorded(rows: list[dict[str, Any]]) -> None:
    groups: dict[str, list[float]] = {"text and client tools": [], "other requests": []}
    for row in rows:
        if row["status"] != 200 or row["input_tokens"] < 100:
            continue
        request = row["request"]
        client_tools = all(tool.get("type", "custom") == "custom" for tool in request["tools"] or [])
        ratio = _tokens.estimate_tokens(**request) / row["input_tokens"]
        if client_tools and all(map(is_plain, request["messages"])):
            groups["text and client tools"].append(ratio)
        elif not ran_a_server_tool(row):
            groups["other requests"].append(ratio)
    for name, ratios in groups.items():
        report(name, ratios)


def recorded_pairs(rows: list[dict[str, Any]]) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    """Two requests of one conversation, where the second adds the first one's reply and what followed."""
    for first, second in pairwise(rows):
        before, after = first["request"], second["request"]
        count = len(before["messages"])
        is_same = first["model"] == second["model"] and before | {"messages": 0} == after | {"messages": 0}
        goes_on = after["messages"][:count] == before["messages"] and len(after["messages"]) > count + 1
        is_clean = all(row["status"] == 200 and not ran_a_server_tool(row) for row in (first, second))
        if is_same and goes_on and is_clean and after["messages"][count]["role"] == "assistant":
            yield first, second


def measure_after_a_reply(rows: list[dict[str, Any]]) -> None:
    ratios: dict[str, list[float]] = {"after a reply": [], "the same, estimated": []}
    with throwaway_server() as url, MemStore(url, context_tokens=200_000, system_messages=True) as store:
        for first, second in recorded_pairs(rows):
            request, session = first["request"], store.session()
            arguments = {"system": request["system"], "tools": request["tools"]}
            reply, *later = second["request"]["messages"][len(request["messages"]) :]
            session.append(*request["messages"])
            session.context(**arguments)
            session.append(reply | {"usage": {"input_tokens": first["input_tokens"]}}, *later)
            ratios["after a reply"].append(session.context(**arguments).tokens / second["input_tokens"])
            ratios["the same, estimated"].append(
                _tokens.estimate_tokens(**second["request"]) / second["input_tokens"]
            )
    for name, found in ratios.items():
        report(name, found)


def true_count(text: str) -> int:
    from ctok import token_count

    frame = token_count("a", NEWER_TOKENIZER) - 1
    return int(token_count(text, NEWER_TOKENIZER) - frame)


def measure_texts(texts: dict[Path, str]) -> None:
    groups = defaultdict(list)
    for path, text in texts.items():
        groups[path.resolve().parent.name].append(_tokens.estimate_text(text) / true_count(text))
    for name, ratios in sorted(groups.items()):
        report(name, ratios)


def measure_speed() -> None:
    for name, sentence in (("English", "Where is my order, please? "), ("Russian", "Где мой заказ? ")):
        for size, number in ((600, 2000), (32 << 20, 1)):
            text = (sentence * (size // len(sentence) + 1)).encode()[:size].decode(errors="ignore")
            names = {"estimate": _tokens.estimate_message, "message": {"role": "user", "content": text}}
            best = min(timeit.repeat("estimate(message)", globals=names, number=number, repeat=5))
            print(f"{name} message of {size:,} bytes: {best / number * 1e6:,.1f} microseconds")


def features(text: str) -> list[int]:
    """How often each cost applies to the text: pairs, then long words, then scripts."""
    data = b" " + text.encode()
    pairs, singles = Counter(_tokens._pairs(data)), Counter(data)
    pairs[0xFF] = 0  # Inside a run of non-ASCII characters, the script's cost says it all.
    starts = list(_tokens._SCRIPT_COSTS)
    scripts = [sum(singles[b] for b in range(*ends)) for ends in zip(starts, [*starts[1:], 256], strict=True)]
    return [*(pairs[pair] for pair in range(256)), _tokens._long_words(data), *scripts]


def solve(texts: list[str], start: Any, *, pull: float, low_penalty: float) -> Any:
    """Costs in tokens, by least squares on estimate / truth, pulled toward `start`."""
    import numpy as np
    from scipy.optimize import minimize

    shares = np.array([np.array(features(text)) / true_count(text) for text in texts])
    weights = np.array([min(1, len(text) / FULL_WEIGHT_CHARACTERS) for text in texts])

    def loss(costs: Any) -> tuple[float, Any]:
        error, drift = shares @ costs - 1, costs - start
        slope = weights * np.where(error < 0, low_penalty, 1) * error
        return slope @ error + pull * drift @ drift, 2 * (slope @ shares + pull * drift)

    bounds = [(2 / SCALE, _tokens._MAX_COST / SCALE)] * len(start)
    bounds[0xFF] = (0, 0)
    return minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds).x


def fit(texts: list[str]) -> None:
    # Whole texts are too alike to tell 256 costs apart, so short pieces set them first.
    # The texts then adjust them, mainly so that none comes out too low.
    pieces = [piece for text in texts for piece in PIECE.findall(text) if piece.strip()]
    scripts = [1 if start < 0xE0 else 2 if start < 0xF0 else 3 for start in _tokens._SCRIPT_COSTS]
    typical = solve(pieces, [*[0.4] * 255, 0, 0.4, *scripts], pull=0.005, low_penalty=1)
    best = solve(texts, typical, pull=0.3, low_penalty=30)
    costs = [round(cost * SCALE) for cost in best]
    for row in range(0, 256, 16):
        print("   ", *(f"{cost:3}," for cost in costs[row : row + 16]))
    print(f"_LONG_WORD_COST = {costs[256]}")
    for start, cost in zip(_tokens._SCRIPT_COSTS, costs[257:], strict=True):
        print(f"    0x{start:X}: {cost},")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("texts", nargs="*", type=Path, metavar="TEXT")
    parser.add_argument("--recorded", type=Path, metavar="FILE")
    parser.add_argument("--fit", action="store_true")
    arguments = parser.parse_args()
    texts = {path: text for path in arguments.texts if (text := path.read_bytes().decode()).strip()}
    if arguments.fit and not texts:
        parser.error("--fit needs text files")
    if texts and not find_spec("ctok"):
        sys.exit("Texts are compared with ctok: run `pip install ctok` on Python 3.12 or later.")
    if arguments.fit:
        fit(list(texts.values()))
        return
    if arguments.recorded:
        rows = [json.loads(line) for line in arguments.recorded.read_bytes().splitlines() if line.strip()]
        measure_recorded(rows)
        measure_after_a_reply(rows)
    measure_texts(texts)
    measure_speed()


if __name__ == "__main__":
    main()
