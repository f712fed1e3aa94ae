"""What can be measured about each candidate for a query. `ranking` weighs it."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from memstore._search.query import Query, Word
from memstore._search.spelling import folded, language_of, pieces
from memstore._search.terms import is_identifier, names_in
from memstore._sessions.labels import source
from memstore._values import Entry

_K1, _B, _USUAL_LENGTH = 1.2, 0.5, 200  # BM25's constants, and a message's length in characters.
_MOST_WORDS = 32
_KIN = 0.7  # What a word's kin count for.
_NAME = 0.1  # And a speaker's name in a text, where it is mostly someone else who addresses them.
# The share of a word's score that a message lends, by distance. An answer follows its question.
_LENT = {1: 0.6, -1: 0.5, 2: 0.5, -2: 0.5, 3: 0.3, -3: 0.3, 4: 0.3, -4: 0.3}
_SOON = 7  # Days.
_SENTENCE = 160  # Characters.
_OPENING = 600  # Characters, in which to look for the manner of a message.
_FIRST_PERSON = re.compile(r"\b(?:i|my|we|our)\b")
_TIME = re.compile(
    r"\b(?:yesterday|today|tonight|tomorrow|ago|recently|(?:last|next|this) (?:night|week|weekend|month|year)"
    r"|(?:mon|tues|wednes|thurs|fri|satur|sun)day)\b"
)
_FIGURE = re.compile(r"\d")
_QUESTION_MARKS = ("?", "？", "؟")


class Corpus(NamedTuple):
    """What the index knows about all the messages that are searched."""

    total: int
    frequencies: dict[str, int]
    """How many messages have each of `Query.terms`."""

    def rarity(self, frequency: int) -> float:
        """BM25's inverse document frequency."""
        return math.log(1 + (max(0, self.total - frequency) + 0.5) / (frequency + 0.5))

    def frequency(self, word: Word) -> int:
        """An estimate, for joined words that are not filed as one and for stems of other languages."""
        found = (self.frequencies.get(term, 0) for term in word.terms)
        return next(filter(None, found), 0) or min(
            (self.frequencies.get(p, 0) for p in word.parts), default=0
        )


class Candidate(NamedTuple):
    """A live message that the index nominated, or a neighbour of one."""

    session: str
    entry: Entry
    text: str
    similarity: float | None
    """Of its vector to the query's, as a z-score over the corpus."""


class Measured(NamedTuple):
    """A candidate that has something to do with the query."""

    candidate: Candidate
    signals: dict[str, float]
    matches: bool
    """Whether it is here on its own account, and not only for its neighbours."""
    has_key: bool
    """Whether it has an identifier of the query, or the word that outweighs all the others."""


class _Message:
    """A candidate, with its place in the conversation and its scores by the query's words."""

    def __init__(self, candidate: Candidate) -> None:
        self.candidate = candidate
        self.text = "".join(map(folded, pieces(candidate.text)))
        self.language = language_of(self.text)
        self.by = source(candidate.entry, str)
        self.day = candidate.entry.when.date()
        self.names = names_in(candidate.entry.speaker or "")
        self.asks = self.by != "tool" and candidate.text.rstrip().endswith(_QUESTION_MARKS)
        self.around: dict[int, _Message] = {}
        """Its neighbours among the candidates, by their distance."""
        self.exact: dict[Word, float] = {}
        self.loose: dict[Word, float] = {}
        """Kin count too."""
        self.similarity = 0.0
        """Less the mean of its speaker's."""


def measure(query: Query, corpus: Corpus, candidates: Sequence[Candidate]) -> list[Measured]:
    messages = _linked(candidates)
    named = _named(query, messages)
    rarities = _score_words(query.words, named, corpus, messages)
    _centre_similarities(messages)
    keys = {
        word
        for word, rarity in rarities.items()
        if 2 * rarity > sum(rarities.values()) or (is_identifier(word.text) and not word.text.isdigit())
    }
    spans_sessions = len({candidate.session for candidate in candidates}) > 1
    best = max((sum(message.loose.values()) for message in messages), default=0) or 1
    all_rarity = sum(rarities.values()) or 1

    measured = []
    for message in messages:
        dates = _date_signals(query, message)
        matches = bool(message.exact or dates["on_date"]) or (message.candidate.similarity or 0) > 0
        if matches or any(other.exact for other in message.around.values()) or (rarities and message.loose):
            signals = {
                **{name: value / best for name, value in _word_signals(message).items()},
                "coverage": sum(rarities[word] for word in message.exact) / all_rarity,
                **_speaker_signals(query, named, message),
                **dates,
                **_manner_signals(message, spans_sessions),
                **_vector_signals(message),
            }
            has_key = not keys.isdisjoint(message.exact)
            measured.append(Measured(message.candidate, signals, matches, has_key))
    return measured


def _linked(candidates: Sequence[Candidate]) -> list[_Message]:
    by_place = {(each.session, each.entry.seq): _Message(each) for each in candidates}
    for (session, seq), message in by_place.items():
        message.around = {step: other for step in _LENT if (other := by_place.get((session, seq + step)))}
    return [by_place[place] for place in sorted(by_place)]


def _named(query: Query, messages: list[_Message]) -> set[str]:
    """The query's words that are names of speakers."""
    names = {name for message in messages for name in message.names}
    return names & {word.text for word in query.words}


def _score_words(
    words: list[Word], named: set[str], corpus: Corpus, messages: list[_Message]
) -> dict[Word, float]:
    """Give each message its BM25 scores for the rarest words. Returns the rarity of those that occur."""
    rarities = {}
    for word in sorted(words, key=lambda word: corpus.frequency(word) or math.inf):
        found = [(m, places) for m in messages if (places := list(word.places(m.text, m.language)))]
        rarity = corpus.rarity(max(corpus.frequency(word), len(found))) * (_NAME if word.text in named else 1)
        for message, places in found:
            damping = _K1 * (1 - _B + _B * len(message.text) / _USUAL_LENGTH)
            count = sum(exact for _, exact in places)
            if count:
                rarities[word] = rarity
                message.exact[word] = rarity * count / (count + damping)
            message.loose[word] = max(
                message.exact.get(word, 0), _KIN * rarity * len(places) / (len(places) + damping)
            )
        if len(rarities) == _MOST_WORDS:
            break
    return rarities


def _centre_similarities(messages: list[_Message]) -> None:
    """A name in the query draws it towards all that one speaker says, which tells nothing."""
    by_speaker: defaultdict[str, list[_Message]] = defaultdict(list)
    for message in messages:
        if message.candidate.similarity is not None:
            message.similarity = message.candidate.similarity
            by_speaker[message.by].append(message)
    for said in by_speaker.values():
        mean = fmean([0.0] * 5 + [message.similarity for message in said])  # A few messages prove little.
        for message in said:
            message.similarity -= mean


def _word_signals(message: _Message) -> dict[str, float]:
    """For each word a message takes the most that it or a neighbour has. So it gains from the words
    that it lacks, and not from a run of messages that repeat the same one."""
    nearby = dict(message.loose)
    for step, other in message.around.items():
        for word, score in other.loose.items():
            nearby[word] = max(nearby.get(word, 0), _LENT[-step] * score)
    before = message.around[-1].loose if -1 in message.around else {}
    return {
        "words": sum(message.exact.values()),
        "words_and_kin": sum(message.loose.values()),
        "words_nearby": sum(nearby.values()),
        "words_before": sum(score for word, score in before.items() if word not in message.loose),
    }


def _speaker_signals(query: Query, named: set[str], message: _Message) -> dict[str, float]:
    """A tool's result is neither the right speaker nor the wrong one."""
    by_named = by_asker = 0.0
    if message.by != "tool":
        if named:
            by_named = -0.5 if named.isdisjoint(message.names) else 0.5
        elif query.is_about_asker:
            by_asker = 0.5 if message.candidate.entry.message["role"] == "user" else -0.5
    return {"by_named": by_named, "by_asker": by_asker}


def _date_signals(query: Query, message: _Message) -> dict[str, float]:
    gaps = [period.days_until(message.day) for period in query.periods]
    return {
        "on_date": float(0 in gaps),
        "soon_after": max((1 - gap / (_SOON + 1) for gap in gaps if 0 < gap <= _SOON), default=0),
    }


def _manner_signals(message: _Message, spans_sessions: bool) -> dict[str, float]:
    """Whether it looks like something to remember, whatever the query.

    The English signs only ever add, so messages in another language stay level with each other.
    A tool's result is taken for an average message.
    """
    before, is_speech = message.around.get(-1), message.by != "tool"
    opening = message.text[:_OPENING]
    english = opening if is_speech and message.language == "english" else ""
    size = math.log(max(1, len(message.candidate.text) / _SENTENCE))
    is_first = spans_sessions and message.candidate.entry.seq == 0
    return {
        "long": min(3, size),
        "first_person": float(bool(_FIRST_PERSON.search(english))) if is_speech else 0.5,
        "tells_time": float(bool(_TIME.search(english))),
        "has_figure": float(bool(_FIGURE.search(opening))),
        "asks": float(message.asks),
        "answers": float(bool(before and before.asks)),
        "opens_sitting": float(before.day != message.day if before else is_first),
    }


def _vector_signals(message: _Message) -> dict[str, float]:
    if message.candidate.similarity is None:
        return {}
    nearby = max([0, *(other.similarity for other in message.around.values())])
    return {"meaning": message.similarity, "meaning_nearby": nearby}
