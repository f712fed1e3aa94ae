"""What users pay for: real agent runs replayed as long sessions, through the stand-in's prompt cache."""

import json
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import msgspec

from benchmarks._common import append_and_compact, visible_text
from benchmarks.suite.bench import Bench, Invalid, Skipped, require
from benchmarks.suite.messages import Message
from benchmarks.suite.report import Check, Report
from memstore import MemStore, Policy
from memstore._formats.chat import to_anthropic
from memstore._messages.tokens import estimate_message
from memstore.policies import trim_to_tokens
from memstore.summarizers import AnthropicSummarizer, ExtractiveSummarizer, SummaryRequest
from memstore.testing import StandIn
from memstore.testing._cache import PromptCache

FILE = "tau-airline.jsonl"
_MODEL = "claude-sonnet-5-6"
_MARKER = {"type": "ephemeral"}
_READ_PRICE, _WRITE_PRICE, _OUTPUT_PRICE = 0.1, 1.25, 5  # Against a plain input token.
_OURS, _UNMARKED, _ALONE = "memstore", "memstore, no markers", "memstore, no workers"
_FULL, _WINDOW = "Full history", "Sliding window"


@cache
def _tokens(part: bytes) -> int:
    return estimate_message(msgspec.json.decode(part))


def _size(messages: list[Message], system: str) -> int:
    """memstore's estimate, so that the sliding window has the same budget."""
    return sum(_tokens(msgspec.json.encode(m)) for m in [{"role": "system", "content": system}, *messages])


@dataclass
class Bill:
    """One contender's tokens, as the stand-in counts and caches them. Requests follow with no pause."""

    sent: int = 0
    cached: int = 0
    written: int = 0
    largest: int = 0
    summary_input: int = 0
    summary_output: int = 0
    _cache: PromptCache = field(default_factory=PromptCache)

    def send(self, request: Mapping[str, Any]) -> None:
        """Bill a request as it is, with the markers that it has."""
        usage = self._cache.serve({"model": _MODEL, **request})
        read, written = usage["cache_read_input_tokens"], usage["cache_creation_input_tokens"]
        size = usage["input_tokens"] + read + written
        self.sent += size
        self.cached += read
        self.written += written
        self.largest = max(self.largest, size)

    def request(self, messages: list[Message], system: str) -> None:
        """Bill a history with a marker after `system` and one after the last message."""
        marked = [{"type": "text", "text": system, "cache_control": _MARKER}]
        self.send({"system": marked, "messages": messages, "cache_control": _MARKER})

    @property
    def share(self) -> float:
        return self.cached / (self.sent + self.summary_input)

    @property
    def price(self) -> float:
        plain = self.sent - self.cached - self.written
        agent = plain + self.cached * _READ_PRICE + self.written * _WRITE_PRICE
        return agent + self.summary_input + self.summary_output * _OUTPUT_PRICE


def long_sessions(bench: Bench) -> list[tuple[str, list[Message]]]:
    """Each trial's runs, one after another, and their system prompt."""
    if bench.data is None:
        raise Skipped(f"give --data the folder that holds {FILE}")
    file = bench.data / FILE
    trials: dict[int, list[Message]] = defaultdict(list)
    try:
        for line in file.read_bytes().splitlines():
            row = json.loads(line)
            trials[row["trial"]] += map(to_anthropic, row["messages"])
    except (ValueError, KeyError, TypeError) as error:
        raise Invalid(f"each line of {file} must be JSON with `trial` and `messages` ({error!r})") from None
    return [
        (
            visible_text([m for m in log[:1] if m["role"] == "system"]),
            [m for m in log if m["role"] != "system"],
        )
        for log in trials.values()
    ]


def _billed_summarizer(model: StandIn, *bills: Bill) -> Any:
    """The real request for Claude is sent and counted. The extractive summariser writes its answer."""
    claude, extractive = AnthropicSummarizer(client=model.client()), ExtractiveSummarizer()

    def summarize(request: SummaryRequest) -> str:
        model.script(extractive(request).text)
        reply = claude(request)
        for bill in bills:
            bill.summary_input += reply.input_tokens
            bill.summary_output += reply.output_tokens
        return reply.text

    return summarize


def _replay(store: MemStore, sessions: list[tuple[str, list[Message]]], budget: int) -> dict[str, Bill]:
    bills = {name: Bill() for name in (_OURS, _UNMARKED, _ALONE, _WINDOW, _FULL)}
    with StandIn() as model:
        summarizer = _billed_summarizer(model, bills[_OURS], bills[_UNMARKED])
        for system, log in sessions:
            compacted, alone = (store.session(policy=Policy(context_tokens=budget)) for _ in range(2))
            window: list[Message] = []
            for index, message in enumerate(log):
                if message["role"] == "assistant":
                    window = trim_to_tokens(window, budget, system, counter=_size)
                    bills[_OURS].send(compacted.context(system=system, cache=True))
                    bills[_UNMARKED].send(compacted.context(system=system))
                    bills[_ALONE].send(alone.context(system=system, cache=True))
                    bills[_WINDOW].request(window, system)
                    bills[_FULL].request(log[:index], system)
                append_and_compact(compacted, message, summarizer)
                alone.append(message)
                window.append(message)
    return bills


def run(bench: Bench) -> Report:
    sessions = long_sessions(bench)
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
    what = "Input tokens served from the prompt cache, the summariser's counted"
    checks = [Check(what, bills[_OURS].share, "at least", 0.85, "{:.1%}")]
    if not bench.quick:  # The saving grows with a session's length.
        price = bills[_OURS].price / bills[_FULL].price
        checks.append(Check("Price against the full history with markers", price, "at most", 0.42))
    return Report(checks, {"tokens": table})
