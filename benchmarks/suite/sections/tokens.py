"""What users pay for: real agent runs replayed as long sessions, through a model of a prefix cache."""

import json
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from benchmarks._common import append_and_compact, visible_text
from benchmarks.suite.bench import Bench, Invalid, Skipped, require
from benchmarks.suite.messages import Message
from benchmarks.suite.report import Check, Report
from memstore import MemStore, Policy
from memstore._messages.tokens import estimate_message
from memstore._transcripts import from_openai
from memstore.policies import estimate_tokens, trim_to_tokens
from memstore.summarizers import AnthropicSummarizer, ExtractiveSummarizer, SummaryRequest
from memstore.testing import StandIn

FILE = "tau-airline.jsonl"
_LEAST_CACHED = 1_024  # Tokens. A shorter prefix is not cached.
_READ_PRICE, _WRITE_PRICE, _OUTPUT_PRICE = 0.1, 1.25, 5  # Against a plain input token.
_OURS, _ALONE, _FULL, _WINDOW = "memstore", "memstore, no workers", "Full history", "Sliding window"


@cache
def _tokens(part: bytes) -> int:
    return estimate_message(msgspec.json.decode(part))


def _parts(messages: list[Message], system: str) -> list[bytes]:
    return list(map(msgspec.json.encode, [{"role": "system", "content": system}, *messages]))


def _size(messages: list[Message], system: str) -> int:
    return sum(map(_tokens, _parts(messages, system)))


@dataclass
class Bill:
    """Requests with a cache marker after `system` and one after the last message. Nothing expires."""

    sent: int = 0
    cached: int = 0
    largest: int = 0
    summary_input: int = 0
    summary_output: int = 0
    _prefixes: set[int] = field(default_factory=set)

    def request(self, messages: list[Message], system: str) -> None:
        prefix = size = hit = 0
        prefixes = []
        for part in _parts(messages, system):
            prefix, size = hash((prefix, part)), size + _tokens(part)
            prefixes.append(prefix)
            if prefix in self._prefixes and size >= _LEAST_CACHED:
                hit = size
        self._prefixes |= {prefixes[0], prefixes[-1]}
        self.sent, self.cached, self.largest = self.sent + size, self.cached + hit, max(self.largest, size)

    @property
    def share(self) -> float:
        return self.cached / (self.sent + self.summary_input)

    @property
    def price(self) -> float:
        agent = self.cached * _READ_PRICE + (self.sent - self.cached) * _WRITE_PRICE
        return agent + self.summary_input + self.summary_output * _OUTPUT_PRICE


def _long_sessions(file: Path) -> list[tuple[str, list[Message]]]:
    """Each trial's runs, one after another, and their system prompt."""
    trials: dict[int, list[Message]] = defaultdict(list)
    try:
        for line in file.read_bytes().splitlines():
            row = json.loads(line)
            trials[row["trial"]] += from_openai(row["messages"])
    except (ValueError, KeyError, TypeError) as error:
        raise Invalid(f"each line of {file} must be JSON with `trial` and `messages` ({error!r})") from None
    return [
        (
            visible_text([m for m in log[:1] if m["role"] == "system"]),
            [m for m in log if m["role"] != "system"],
        )
        for log in trials.values()
    ]


def _billed_summarizer(model: StandIn, bill: Bill) -> Any:
    """The real request for Claude is sent and counted. The extractive summariser writes its answer."""
    claude, extractive = AnthropicSummarizer(client=model.client()), ExtractiveSummarizer()

    def summarize(request: SummaryRequest) -> str:
        model.script(extractive(request).text)
        text = claude(request).text
        bill.summary_input += estimate_tokens(model.requests[-1]["messages"], model.requests[-1]["system"])
        bill.summary_output += estimate_tokens([{"role": "assistant", "content": text}])
        return text

    return summarize


def _replay(store: MemStore, sessions: list[tuple[str, list[Message]]], budget: int) -> dict[str, Bill]:
    bills = {name: Bill() for name in (_OURS, _ALONE, _WINDOW, _FULL)}
    with StandIn() as model:
        summarizer = _billed_summarizer(model, bills[_OURS])
        for system, log in sessions:
            compacted, alone = (store.session(policy=Policy(context_tokens=budget)) for _ in range(2))
            window: list[Message] = []
            for index, message in enumerate(log):
                if message["role"] == "assistant":
                    window = trim_to_tokens(window, budget, system, counter=_size)
                    bills[_OURS].request(compacted.context(system=system).messages, system)
                    bills[_ALONE].request(alone.context(system=system).messages, system)
                    bills[_WINDOW].request(window, system)
                    bills[_FULL].request(log[:index], system)
                append_and_compact(compacted, message, summarizer)
                alone.append(message)
                window.append(message)
    return bills


def run(bench: Bench) -> Report:
    if bench.data is None:
        raise Skipped(f"give --data the folder that holds {FILE}")
    sessions = _long_sessions(bench.data / FILE)
    if bench.quick:
        sessions = [(system, log[:200]) for system, log in sessions[:1]]
    budget = bench.size(Policy().context_tokens, 10_000)
    with MemStore(bench.url) as store:
        bills = _replay(store, sessions, budget)

    require(bills[_OURS].summary_input, "no session was long enough to be compacted")
    replies = sum(message["role"] == "assistant" for _, log in sessions for message in log)
    heading = ["Largest request", "Input tokens", "Summariser's, in and out", "From cache", "Price"]
    table = [[f"{replies:,} requests in {len(sessions)} sessions", *heading]]
    for name, bill in bills.items():
        summaries = f"{bill.summary_input:,} and {bill.summary_output:,}" if bill.summary_input else ""
        price = bill.price / bills[_FULL].price
        table.append(
            [name, f"{bill.largest:,}", f"{bill.sent:,}", summaries, f"{bill.share:.1%}", f"{price:.2f}×"]
        )
    what = "Input tokens served from a prefix cache, the summariser's counted"
    return Report([Check(what, bills[_OURS].share, "at least", 0.85, "{:.1%}")], {"tokens": table})
