"""Measure how often a context holds, whole, all the evidence for a question of LoCoMo or BEAM.

    python benchmarks/recall.py locomo.json
    python benchmarks/recall.py beam.jsonl --embedder local           needs the `embeddings` extra
    python benchmarks/recall.py locomo.json --owner                   one owner, a session for each sitting
    python benchmarks/recall.py locomo.json --summarizer anthropic    needs a key, and costs money

docs/benchmarks.md explains the method and the figures.
"""

import argparse
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import Any

from _common import append_and_compact, throwaway_server, visible_text
from _conversations import Conversation, Question, Said, read_conversations

from memstore import MemStore, MemStoreError, Policy, Session
from memstore._internal import StoreAdmin
from memstore_workers import Worker

COLUMNS = ("window", "no recall", "recall", "recall, no summary", "answer in summary")


def words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.lower()))


def replay(session: Session, said: list[Said], summarizer: str) -> None:
    for each in said:
        append_and_compact(session, each.message, summarizer, each.when, each.speaker)


def index_all(store: MemStore, url: str, summarizer: str, embedder: str | None) -> None:
    """A worker runs only once, and in a burst makes only a part of the sweep that finds what to embed."""
    admin, cursor = StoreAdmin(store), 0
    while cursor := admin.sweep(cursor):
        pass
    Worker(url, summarizer=summarizer, embedder=embedder).run(burst=True)


def holds_evidence(session: Session, conversation: Conversation, question: Question, **recall: Any) -> bool:
    """Ask, look in the context, and take the question back."""
    seq = session.append(question.text)
    context = session.context(**recall)
    assert context.tokens <= session.status().policy.context_tokens
    session.rewind(seq)
    text = visible_text(context.messages)
    return all(conversation.said[place].text.strip() in text for place in question.evidence)


def measure(
    store: MemStore,
    conversation: Conversation,
    policy: Policy,
    summarizer: str,
    index: Callable[[], None],
    brief: bool,
) -> Counter[str]:
    """The conversation is one session. A second, which is never summarised, is there for comparison."""
    session = store.session(policy=policy)
    window = store.session(policy=replace(policy, enabled=False))  # The worker that indexes also compacts.
    replay(session, conversation.said, summarizer)
    ways = {"recall": (session, True)}
    if not brief:
        for said in conversation.said:
            window.append(said.message, when=said.when, speaker=said.speaker)
        ways |= {
            "window": (window, False),
            "no recall": (session, False),
            "recall, no summary": (window, True),
        }
    index()
    assert not window.summaries()
    summary = words(" ".join(summary.text for summary in session.summaries()[-1:]))

    status = session.status()
    counts = Counter(tokens_in=status.summary_input_tokens, tokens_out=status.summary_output_tokens)
    for question in conversation.questions:
        for name, (asked, recalls) in ways.items():
            recall = question.text if recalls else None
            counts[name] += holds_evidence(asked, conversation, question, recall=recall)
        counts["answer in summary"] += question.answer is not None and words(question.answer) <= summary
        counts["questions"] += 1
    return counts


def replay_for_owner(store: MemStore, conversation: Conversation, policy: Policy, summarizer: str) -> Session:
    """Each sitting is a session of the one owner. Returns the last, in which the questions are asked."""
    for _, said in groupby(conversation.said, attrgetter("sitting")):
        session = store.owner("everyone").session(policy=policy)
        replay(session, list(said), summarizer)
    return session


def measure_for_owner(session: Session, conversation: Conversation) -> Counter[str]:
    found = [
        holds_evidence(session, conversation, question, recall=question.text, recall_from="owner")
        for question in conversation.questions
    ]
    return Counter(questions=len(found), recall=sum(found))


def report(name: str, counts: Counter[str], columns: tuple[str, ...]) -> None:
    shares = (f"{counts[column] / max(1, counts['questions']):{len(column) + 2}.1%}" for column in columns)
    print(f"{name:12}{counts['questions']:9}{''.join(shares)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file", type=Path)
    parser.add_argument("--summarizer", default="extractive")
    parser.add_argument("--embedder", help="such as local")
    parser.add_argument("--tokens", type=int, default=4000, help="Policy.context_tokens")
    parser.add_argument("--recall-tokens", type=int, help="Policy.max_recall_tokens")
    parser.add_argument("--owner", action="store_true", help="recall from all the conversations at once")
    parser.add_argument("--brief", action="store_true", help="measure only the column `recall`")
    arguments = parser.parse_args()
    conversations, summarizer = read_conversations(arguments.file), arguments.summarizer
    policy = Policy(context_tokens=arguments.tokens, max_recall_tokens=arguments.recall_tokens)
    columns = ("recall",) if arguments.owner or arguments.brief else COLUMNS

    print(f"{'':12}questions  {'  '.join(columns)}")
    total: Counter[str] = Counter()
    with throwaway_server() as url, MemStore(url, embedder=arguments.embedder) as store:
        index = partial(index_all, store, url, summarizer, arguments.embedder)
        if arguments.owner:
            homes = [replay_for_owner(store, each, policy, summarizer) for each in conversations]
            index()
            results = map(measure_for_owner, homes, conversations)
        else:
            results = (
                measure(store, each, policy, summarizer, index, arguments.brief) for each in conversations
            )
        for conversation, counts in zip(conversations, results, strict=True):
            report(conversation.name, counts, columns)
            total += counts
    report("all", total, columns)
    if total["tokens_in"]:
        print(f"The summaries took {total['tokens_in']:,} tokens in and {total['tokens_out']:,} out.")


if __name__ == "__main__":
    try:
        main()
    except (MemStoreError, OSError) as error:
        raise SystemExit(str(error)) from None
