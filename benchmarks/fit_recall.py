"""Fit the weights of memstore/_search/weights.py, and measure them on conversations left out of the fit.

    python benchmarks/fit_recall.py locomo.json beam.jsonl

It needs the `embeddings` extra and no Redis: the index is simulated, and the rest is the product's own code.
A question counts if all its evidence is recalled whole in --room tokens. recall.py measures whole contexts.
"""

import argparse
import heapq
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy
from _conversations import Conversation, Question, read_conversations

from memstore import Entry
from memstore._search import ranking
from memstore._search.embeddings import Embedder, resolve_embedder
from memstore._search.packing import choose
from memstore._search.query import Query
from memstore._search.signals import Candidate, Corpus, Measured, measure
from memstore._search.terms import terms_in

FOLDS = 5
SHRINKAGE = 1e-3  # Towards zero, for each question.


class Case(NamedTuple):
    """A question, with the signals of its candidates."""

    query: Query
    evidence: set[int]
    measured: list[Measured]
    fold: int


class SimulatedIndex:
    def __init__(self, conversation: Conversation, embedder: Embedder, cache: Path | None) -> None:
        self.said, self.embedder = conversation.said, embedder
        self.entries = [
            Entry(seq=seq, at=seq, agent=None, message=said.message, when=said.when, speaker=said.speaker)
            for seq, said in enumerate(self.said)
        ]
        self.postings: defaultdict[str, dict[int, bool]] = defaultdict(dict)
        for seq, said in enumerate(self.said):
            for term, strong in terms_in(said.text, said.when.date(), said.speaker).items():
                self.postings[term][seq] = strong
        saved = cache and cache / f"{conversation.name}.{embedder.tag}"
        if saved and saved.exists():
            self.vectors = saved.read_bytes()
        else:
            self.vectors = embedder.vectors([said.text for said in self.said])
            if saved:
                saved.write_bytes(self.vectors)

    def case(self, question: Question, with_vectors: bool, fold: int) -> Case:
        query, total = Query(question.text), len(self.said)
        corpus = Corpus(total, {term: len(self.postings[term]) for term in query.terms})
        lists = [ranking.nominate(query, corpus, self.postings, ranking.FOR_RECALL)]
        near: Sequence[float | None] = [None] * total
        if with_vectors:
            near = self.embedder.similarities(question.text, self.vectors, total)
            lists.append(heapq.nlargest(ranking.BY_VECTOR, range(total), key=near.__getitem__))
        seqs = {
            seq + step
            for nominees, count in zip(lists, (ranking.FOR_RECALL, ranking.BY_VECTOR), strict=False)
            for place, seq in enumerate(nominees)
            for step in (0, *ranking.neighbours(place, count))
            if 0 <= seq + step < total
        }
        candidates = [Candidate("", self.entries[seq], self.said[seq].text, near[seq]) for seq in seqs]
        return Case(query, set(question.evidence), measure(query, corpus, candidates), fold)


def fit(files: list[list[Case]], names: list[str]) -> dict[str, float]:
    """Logistic regression by Newton's method. A file counts by the square root of its questions, and
    each piece of evidence by its share of its question's, since a question needs them all."""
    rows, needed, shares = [], [], []
    for cases in files:
        for case in cases:
            for each in case.measured:
                rows.append([1, *(each.signals.get(name, 0) for name in names)])
                needed.append(each.candidate.entry.seq in case.evidence)
                shares.append(len(cases) ** -0.5 / (len(case.evidence) ** 0.5 if needed[-1] else 1))
    x, y = numpy.array(rows), numpy.array(needed)
    share = numpy.array(shares) / sum(len(cases) ** 0.5 for cases in files)
    penalty = SHRINKAGE * numpy.diag([0] + [1] * len(names))
    weights = numpy.zeros(x.shape[1])
    for _ in range(15):
        chance = 1 / (1 + numpy.exp(-x @ weights))
        slope = x.T @ (share * (chance - y)) + penalty @ weights
        curve = (x.T * (share * chance * (1 - chance))) @ x + penalty
        weights -= numpy.linalg.solve(curve, slope)
    return {name: round(float(w), 1) + 0.0 for name, w in zip(["bias", *names], weights, strict=True)}


def is_recalled(case: Case, weights: dict[str, float], room: int) -> bool:
    ranked = ranking.weigh(case.measured, {name: (weight, weight) for name, weight in weights.items()})
    lengths = {hit.candidate.entry.seq: len(hit.candidate.text) for hit in ranked}
    chosen = choose(case.query, ranked, room, "", {})
    return case.evidence <= {each.seq for each in chosen if each.end - each.start == lengths[each.seq]}


def left_out(files: list[list[Case]], names: list[str], room: int) -> list[float]:
    """For each file, the share of questions recalled by weights that never saw their conversation."""
    fits = [fit([[c for c in cases if c.fold != fold] for cases in files], names) for fold in range(FOLDS)]
    return [sum(is_recalled(case, fits[case.fold], room) for case in cases) / len(cases) for cases in files]


def cases_of(path: Path, embedder: Embedder, cache: Path | None, with_vectors: bool) -> list[Case]:
    cases = []
    for number, conversation in enumerate(read_conversations(path)):
        index = SimulatedIndex(conversation, embedder, cache)
        cases += [index.case(question, with_vectors, number % FOLDS) for question in conversation.questions]
    return cases


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--room", type=int, default=2600, help="tokens for the passages")
    parser.add_argument("--embedder", default="local")
    parser.add_argument("--cache", type=Path, help="a folder in which to keep the vectors between runs")
    arguments = parser.parse_args()
    embedder = resolve_embedder(arguments.embedder)

    columns = []
    for with_vectors in (False, True):
        files = [cases_of(path, embedder, arguments.cache, with_vectors) for path in arguments.files]
        names = list(files[0][0].measured[0].signals)
        for path, cases, share in zip(
            arguments.files, files, left_out(files, names, arguments.room), strict=True
        ):
            print(
                f"{path.name}, {'with' if with_vectors else 'no'} vectors: {share:.1%} of {len(cases)}",
                flush=True,
            )
        columns.append(fit(files, names))
    print("Fitted on all:")
    for name in columns[1]:
        print(f'    "{name}": {tuple(column.get(name, 0.0) for column in columns)},')


if __name__ == "__main__":
    main()
