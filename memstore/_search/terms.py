"""The terms under which the index files a message. They only nominate it: `ranking` reads its text."""

import datetime
import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from zlib import crc32

from memstore._search.spelling import (
    LETTER,
    SYLLABLES,
    UNSPACED_RUN,
    WORD,
    folded,
    language_of,
    pieces,
    stem,
)

VERSION = 1
"""Raise it whenever `terms_in` changes its answer for any text, so that indexes are rebuilt."""
MOST_TERMS = 200_000
"""Of one message. Words that first occur after so many others do not find it."""

_JOINED = r"{0}{{1,64}}+(?:[-_./@:\\]{{1,3}}+{0}{{1,64}}+){{0,31}}+"
TOKEN = re.compile(_JOINED.format(LETTER))
"""A word, or words that punctuation joins."""
_ASCII_TOKEN = re.compile(_JOINED.format("[a-z0-9]"))  # The same, but faster.
_IDENTIFIER = re.compile(r"[\d_/@\\.]")
_AFTER_ESCAPED_SPACE = re.compile(r"\\[nrt]([^\s\\]+)")
_SYLLABLE = re.compile(f"[{SYLLABLES}]")
_LONGEST_TERM = 20
_LONGEST_CACHED = 40
_WORDS_PER_MENTION = 60  # A term is strong if it occurs once in so many words,
_ALWAYS_STRONG = 5  # or this many times.


def terms_in(text: str, day: datetime.date, speaker: str | None = None) -> dict[str, bool]:
    """Each term of a message, and whether the message is much about it.

    Give `entry.speaker` as `speaker`, so that a query that names someone nominates what they said.
    """
    counts: dict[str, int] = {}
    length, language = 0, ""
    for piece in map(folded, pieces(text)):
        language = language or language_of(piece)
        tokens = _tokens(piece)
        length += len(tokens)
        for token, count in Counter(tokens).items():
            for term in (_cached_terms if len(token) <= _LONGEST_CACHED else _terms)(token, language):
                counts[term] = counts.get(term, 0) + count
        if len(counts) >= MOST_TERMS:
            break
    enough = min(_ALWAYS_STRONG, length / _WORDS_PER_MENTION)
    terms = {term: count >= enough for term, count in counts.items()}
    terms[date_term(day.month)] = terms[date_term(day.month, day.day)] = True
    if speaker:
        terms.update((speaker_term(name), True) for name in names_in(speaker))
    return terms


def _tokens(piece: str) -> list[str]:
    if "\\" in piece:  # `\nfoo` may be a new line or part of a Windows path, so both readings are kept.
        piece = " ".join([piece, *_AFTER_ESCAPED_SPACE.findall(piece)])
    if piece.isascii():
        return _ASCII_TOKEN.findall(piece)
    tokens: list[str] = TOKEN.findall(piece) + _SYLLABLE.findall(piece)
    for run in UNSPACED_RUN.findall(piece):
        if len(run) > 1 or not _SYLLABLE.match(run):
            tokens += pairs_in(run)
    return tokens


def _terms(token: str, language: str) -> tuple[str, ...]:
    parts = WORD.findall(token)
    if not parts:  # Of an unspaced script.
        return (token,)
    terms = tuple(word_term(part, language) for part in parts)
    return (*terms, identifier_term(parts)) if len(parts) > 1 and is_identifier(token) else terms


_cached_terms = lru_cache(maxsize=32_768)(_terms)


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
