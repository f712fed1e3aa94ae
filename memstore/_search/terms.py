"""The terms under which the index files a message. They only nominate it: `ranking` reads its text."""

import datetime
import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain
from zlib import crc32

from memstore._search.spelling import (
    LANGUAGES,
    LETTER,
    SYLLABLES,
    UNSPACED_RUN,
    WORD,
    folded,
    language_of,
    pieces,
    stem,
    symbols_in,
)

VERSION = 1
"""Raise it whenever `terms_in` changes its answer for any text, so that indexes are rebuilt."""
MOST_TERMS = 200_000
"""Of one message. Words that first occur after so many others do not find it."""

TOKEN = re.compile(rf"{LETTER}{{1,64}}+(?>(?:[-_./@:\\]{{1,3}}+{LETTER}{{1,64}}+){{0,31}})")
"""A word, or words that punctuation joins."""
_IDENTIFIER = re.compile(r"[\d_/@\\.]")
_AFTER_ESCAPED_SPACE = re.compile(r"\\[nrt]([^\s\\]+)")
_SYLLABLE = re.compile(f"[{SYLLABLES}]")
_LONGEST_TERM = 20
_LONGEST_KNOWN = 24
_MOST_KNOWN = 30_000
_WORDS_PER_MENTION = 60  # A term is strong if it occurs once in so many words,
_ALWAYS_STRONG = 5  # or this many times.


class _Known(dict[str, list[str]]):
    """The terms of the chunks that were seen lately. Looking one up runs no Python."""

    def __init__(self, language: str) -> None:
        self._language = language

    def __missing__(self, chunk: str) -> list[str]:
        terms = _terms(chunk, self._language)
        if len(chunk) <= _LONGEST_KNOWN:
            if len(self) >= _MOST_KNOWN:
                self.clear()
            self[chunk] = terms
        return terms


_KNOWN = {language: _Known(language) for language in LANGUAGES}


def terms_in(text: str, day: datetime.date, speaker: str | None = None) -> dict[str, bool]:
    """Each term of a message, and whether the message is much about it.

    Give `entry.speaker` as `speaker`, so that a query that names someone nominates what they said.
    """
    counts: Counter[str] = Counter()
    language = ""
    for piece in map(folded, pieces(text)):
        language = language or language_of(piece)
        counts.update(chain.from_iterable(map(_KNOWN[language].__getitem__, piece.split())))
        if len(counts) >= MOST_TERMS:
            break
    enough = min(_ALWAYS_STRONG, counts.total() / _WORDS_PER_MENTION)
    terms = {term: count >= enough for term, count in counts.items()}
    terms[date_term(day.month)] = terms[date_term(day.month, day.day)] = True
    if speaker:
        terms.update((speaker_term(name), True) for name in names_in(speaker))
    return terms


def _terms(chunk: str, language: str) -> list[str]:
    """Of what stands between two spaces."""
    if "\\" in chunk:  # `\nfoo` may be a new line or part of a Windows path, so both readings are kept.
        chunk = " ".join([chunk, *_AFTER_ESCAPED_SPACE.findall(chunk)])
    terms = []
    for token in TOKEN.findall(chunk):
        parts = WORD.findall(token)
        terms += [word_term(part, language) for part in parts]
        if len(parts) > 1 and is_identifier(token):
            terms.append(identifier_term(parts))
    for run in UNSPACED_RUN.findall(chunk):
        terms += pairs_in(run) + (_SYLLABLE.findall(run) if len(run) > 1 else [])
    return terms + symbols_in(chunk)


def is_identifier(token: str) -> bool:
    """Whether it means something only as a whole: `ord-117` and `app/main.py` do, `well-known` does not."""
    return bool(_IDENTIFIER.search(token))


def pairs_in(run: str) -> list[str]:
    """Neighbouring characters, which stand in for words in a script without spaces."""
    return [run[i : i + 2] for i in range(max(1, len(run) - 1))]


@lru_cache(maxsize=256)
def names_in(speaker: str) -> tuple[str, ...]:
    """The words by which a query may name a speaker."""
    name = folded(speaker)
    if name in ("user", "assistant"):  # In a query these are ordinary words.
        return ()
    return (*WORD.findall(name), *(run[:2] for run in UNSPACED_RUN.findall(name)))[:3]


def word_term(word: str, language: str) -> str:
    term = stem(word, language)
    return term if len(term) <= _LONGEST_TERM else _digest(term)


def identifier_term(parts: Sequence[str]) -> str:
    return _digest(" ".join(parts))


def date_term(month: int, day: int | None = None) -> str:
    """It has no year, because a query often has none."""
    return f"/{month}/{day}" if day else f"/{month}"


def speaker_term(name: str) -> str:
    return f"@{name[:_LONGEST_TERM]}"


def _digest(term: str) -> str:
    """Short, to keep the index small. A collision only nominates a message in vain."""
    return f"#{crc32(term.encode()):x}"
