"""Measure how often a context holds all the evidence for a question, on a LoCoMo file.

    python benchmarks/recall.py locomo.json
    python benchmarks/recall.py locomo.json --summarizer anthropic    needs a key, and costs money

docs/benchmarks.md explains the method and the figures.
"""

import argparse
import json
import re
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from _common import append_and_compact, throwaway_server, visible_text

from memstore import MemStore, MemStoreError, Policy

CATEGORIES = (1, 2, 3, 4)  # The fifth has questions that the conversation does not answer.
COLUMNS = ("window", "no recall", "recall", "recall, no summary", "answer in summary")


class Question(NamedTuple):
    text: str
    answer: str
    evidence: list[str]


def turns_of(conversation: dict[str, Any]) -> Iterator[dict[str, Any]]:
    numbers = [int(match[1]) for key in conversation if (match := re.fullmatch(r"session_(\d+)", key))]
    for number in sorted(numbers):
        said = conversation.get(f"session_{number}_date_time")
        when = said and datetime.strptime(said, "%I:%M %p on %d %B, %Y").replace(tzinfo=UTC)
        yield from (turn | {"when": when} for turn in conversation[f"session_{number}"])


def messages_of(conversation: dict[str, Any], names: bool) -> Iterator[dict[str, str]]:
    for turn in turns_of(conversation):
        role = "user" if turn["speaker"] == conversation["speaker_a"] else "assistant"
        yield {"role": role, "content": f"{turn['speaker']}: {turn['text']}" if names else turn["text"]}


def questions_of(sample: dict[str, Any]) -> Iterator[Question]:
    """Those whose evidence names only turns that exist."""
    texts = {turn["dia_id"]: turn["text"].strip() for turn in turns_of(sample["conversation"])}
    for row in sample["qa"]:
        if row["category"] in CATEGORIES and row["evidence"] and texts.keys() >= set(row["evidence"]):
            yield Question(row["question"], str(row["answer"]), [texts[id] for id in row["evidence"]])


def words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.lower()))


def measure(
    store: MemStore, sample: dict[str, Any], policy: Policy, summarizer: str, names: bool
) -> Counter[str]:
    session, window = store.session(policy=policy), store.session(policy=policy)
    messages = list(messages_of(sample["conversation"], names))
    for message, turn in zip(messages, turns_of(sample["conversation"]), strict=True):
        window.append(message, when=turn["when"])
        append_and_compact(session, message, summarizer, turn["when"])
    summary = words(" ".join(summary.text for summary in session.summaries()[-1:]))

    status = session.status()
    counts = Counter(tokens_in=status.summary_input_tokens, tokens_out=status.summary_output_tokens)
    for question in questions_of(sample):
        for each in (session, window):
            each.append(question.text)
        contexts = {
            "window": window.context(),
            "no recall": session.context(),
            "recall": session.context(recall=question.text),
            "recall, no summary": window.context(recall=question.text),
        }
        for name, context in contexts.items():
            assert context.tokens <= policy.context_tokens
            text = visible_text(context.messages)
            counts[name] += all(evidence in text for evidence in question.evidence)
        counts["answer in summary"] += words(question.answer) <= summary
        counts["questions"] += 1
        for each in (session, window):
            each.rewind(len(messages))
    return counts


def report(name: str, counts: Counter[str]) -> None:
    shares = (f"{counts[column] / max(1, counts['questions']):{len(column) + 2}.1%}" for column in COLUMNS)
    print(f"{name:12}{counts['questions']:9}{''.join(shares)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file", type=Path)
    parser.add_argument("--summarizer", default="extractive")
    parser.add_argument("--tokens", type=int, default=4000, help="Policy.context_tokens")
    parser.add_argument("--recall-tokens", type=int, help="Policy.max_recall_tokens")
    parser.add_argument("--no-names", action="store_true", help="do not start a message with its speaker")
    arguments = parser.parse_args()
    samples = json.loads(arguments.file.read_bytes())
    policy = Policy(context_tokens=arguments.tokens, max_recall_tokens=arguments.recall_tokens)

    print(f"{'':12}questions  {'  '.join(COLUMNS)}")
    total: Counter[str] = Counter()
    with throwaway_server() as url, MemStore(url) as store:
        for sample in samples:
            counts = measure(store, sample, policy, arguments.summarizer, not arguments.no_names)
            report(sample["sample_id"], counts)
            total += counts
    report("all", total)
    if total["tokens_in"]:
        print(f"The summaries took {total['tokens_in']:,} tokens in and {total['tokens_out']:,} out.")


if __name__ == "__main__":
    try:
        main()
    except (MemStoreError, OSError) as error:
        raise SystemExit(str(error)) from None
