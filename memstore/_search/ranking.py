"""Which messages to read for a query, and their order once they are read."""

import heapq
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from memstore._search.query import Query
from memstore._search.signals import Candidate, Corpus, Measured, measure
from memstore._search.weights import WEIGHTS

__all__ = ["BY_VECTOR", "FOR_RECALL", "Candidate", "Corpus", "Ranked", "neighbours", "nominate", "rank"]

FOR_RECALL = 150
"""How many messages to nominate by words for a context's passages."""
BY_VECTOR = 60
"""And how many by their vectors."""

_WEAK = 0.5  # What a term counts for in a message that is little about it.
_OTHER_STEM = 0.6  # And the stem that the word would have in another language.
_BY_NAMED = 2  # The factor for what a named speaker said.


class Ranked(NamedTuple):
    candidate: Candidate
    score: float
    """Roughly the chance that the query needs it."""
    matches: bool
    """False if all its score is lent by its neighbours."""


def nominate(query: Query, corpus: Corpus, postings: dict[str, dict[int, bool]], count: int) -> list[int]:
    """The best message numbers by the index alone. A higher number wins a tie."""
    scores: defaultdict[int, float] = defaultdict(float)
    for term, worth in _worth_of_terms(query, corpus).items():
        weak = _WEAK * worth
        for number, strong in postings.get(term, {}).items():
            scores[number] += worth if strong else weak
    for number in scores.keys() & {n for term in query.speaker_terms for n in postings.get(term, ())}:
        scores[number] *= _BY_NAMED
    return [number for _, number in heapq.nlargest(count, zip(scores.values(), scores, strict=True))]


def _worth_of_terms(query: Query, corpus: Corpus) -> dict[str, float]:
    def rarity(term: str) -> float:
        return corpus.rarity(corpus.frequencies.get(term, 0))

    worth = {term: rarity(term) for term in query.date_terms}
    for word in query.words:
        # An identifier's parts find it inside a longer one.
        shares = {part: rarity(part) / len(word.parts) for part in word.parts}
        frequency = corpus.frequency(word)
        for place, term in enumerate(word.terms):
            shares[term] = min(rarity(term), corpus.rarity(frequency)) * (_OTHER_STEM if place else 1)
        for term, share in shares.items():
            worth[term] = max(share, worth.get(term, 0))
    return worth


def neighbours(place: int, count: int) -> Sequence[int]:
    """The offsets of seq to read too, for the nominee at `place` (0 is the best) of `count`."""
    if place <= count // 30:
        return (-4, -3, -2, -1, 1, 2, 3, 4)
    if place < count // 5:
        return (-2, -1, 1, 2)
    return (-1, 1) if count >= FOR_RECALL and place < count // 2 else ()


def rank(query: Query, corpus: Corpus, candidates: Sequence[Candidate]) -> list[Ranked]:
    """The candidates that have something to do with the query, best first. The newer wins a tie."""
    return weigh(measure(query, corpus, candidates), WEIGHTS)


def weigh(measured: Sequence[Measured], weights: Mapping[str, tuple[float, float]]) -> list[Ranked]:
    scored = sorted(
        ((_chance(each, weights), each) for each in measured),
        key=lambda pair: (pair[0], pair[1].candidate.entry.at, pair[1].candidate.entry.seq),
        reverse=True,
    )
    ranked = [Ranked(each.candidate, score, each.matches) for score, each in scored]
    if ranked:  # An exact match stays first, whatever others have borrowed.
        first = max(range(len(scored)), key=lambda i: (scored[i][1].has_key, scored[i][1].matches))
        ranked.insert(0, ranked.pop(first)._replace(score=scored[0][0] * 1.001))
    return ranked


def _chance(measured: Measured, weights: Mapping[str, tuple[float, float]]) -> float:
    column = measured.candidate.similarity is not None
    signals = measured.signals
    log_odds = weights["bias"][column] + sum(signals.get(name, 0) * w[column] for name, w in weights.items())
    return 1 / (1 + math.exp(min(50, -log_odds)))
