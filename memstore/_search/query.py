"""What a query asks for: its words, where they are in a text, and the terms to look up."""

import re
from collections.abc import Iterator
from functools import cached_property
from itertools import islice

from memstore._search.dates import periods_in
from memstore._search.spelling import (
    FUNCTION_WORDS,
    LANGUAGES,
    UNSPACED_RUN,
    WORD,
    folded,
    language_of,
    script_of,
    stem,
    symbols_in,
)
from memstore._search.terms import (
    TOKEN,
    date_term,
    identifier_term,
    is_identifier,
    pairs_in,
    speaker_term,
    word_term,
)

MOST_TERMS = 200
_MOST_WORDS = 170
_END = 40  # Words.
_MOST_NAMES = 12
_MOST_TRIES = 2000  # Places in one text at which a word may start.
_ROOT = 4  # Letters that two words must share to be kin.
_ARABIC_PREFIX = 4  # Articles and prepositions are written as part of the word.
_MYSELF = re.compile(  # "I" alone is a word of other languages too.
    r"\b(?:my|(?:did|do|am|have|had|was|should|can|could|will|would|what|when|how) i"
    r"|i(?:['’](?:m|ve|d|ll)| am| have| had| was| said| told| want| need| \w+ed))\b"
)
_YOU_SAID = re.compile(r"\b(?:(?:did|have|had) you|you (?:said|told|gave|wrote|\w+ed)|your)\b")
_STOP_WORDS = frozenset(
    f"""{FUNCTION_WORDS["english"]}
    и в во на с со а но что как это я ты он она мы вы они у к по из за о об от до ли же бы""".split()
)


class Word:
    """Something that a query looks for. This class finds it as it is, as unspaced scripts need."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.terms = [text]
        """A message that has it is filed under one of these. The first is the likeliest."""
        self.parts: list[str] = []
        """For words that are joined, the term of each."""

    def places(self, text: str, language: str) -> Iterator[tuple[int, bool]]:
        """Where it is in a folded text, and whether that is the word itself or only its kin."""
        return ((place, True) for place in _occurrences(self.text, text))


class Stemmed(Word):
    """A word in any of its forms. Its kin start alike: "photo" and "photography"."""

    def __init__(self, text: str, language: str) -> None:
        super().__init__(text)
        self.terms = list(dict.fromkeys(word_term(text, each) for each in (language, *LANGUAGES)))
        self._stem = stem(text, language)
        self._reach = _ARABIC_PREFIX if script_of(text) == "ARABIC" else 0
        shared = text[: min(_shared(text, stem(text, each)) for each in LANGUAGES)]
        root = self._stem if self._reach else shared if len(shared) > 2 else text[:2]
        self._root = root[:2] if root[2:] in ("i", "y") else root[:_ROOT]  # "try" and "tried"

    def places(self, text: str, language: str) -> Iterator[tuple[int, bool]]:
        if self._root not in text:
            return
        places = list(_occurrences(self._root, text))
        if len(places) == _MOST_TRIES:  # The root is too common here, so go on with the word as it was typed.
            places += _occurrences(self.text, text, places[-1] + 1)
        wanted = stem(self.text, language)
        for place in places:
            start = next(
                (i for i in range(place, place - self._reach - 1, -1) if _starts_word(text, i)), None
            )
            if start is not None and (word := WORD.match(text, start)):
                found = stem(word[0], language)
                if found == wanted or _are_kin(found, wanted):
                    yield start, found == wanted


class Joined(Word):
    """Words in a row, whatever punctuation is between them: an identifier, a path, a hyphenated name."""

    def __init__(self, text: str, language: str) -> None:
        super().__init__(text)
        self._words = WORD.findall(text)
        self.terms = [identifier_term(self._words)] if is_identifier(text) else []
        self.parts = list(dict.fromkeys(word_term(word, language) for word in self._words))

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        return re.compile(r"[\W_]{1,3}+".join(map(re.escape, self._words)) + "(?![a-z0-9])")

    def places(self, text: str, language: str) -> Iterator[tuple[int, bool]]:
        if all(word in text for word in self._words):
            for match in islice(self._pattern.finditer(text), _MOST_TRIES):
                if _starts_word(text, match.start()):
                    yield match.start(), True


class Query:
    """A query, taken apart once for the index, the ranking and the passages."""

    def __init__(self, text: str) -> None:
        self.text = text
        spelled = folded(text)
        self.periods = periods_in(spelled)
        self.is_about_asker = (
            language_of(spelled) == "english"
            and bool(_MYSELF.search(spelled))
            and not _YOU_SAID.search(spelled)
        )
        """Whether the user asks about themselves, and not about what they were told."""
        self.words = _words(spelled)
        self.date_terms = [date_term(period.month, period.day) for period in self.periods]
        names = [word.text for word in self.words if not word.parts][:_MOST_NAMES]
        self.speaker_terms = [speaker_term(name) for name in names]
        terms = [
            *self.date_terms,
            *(term for word in self.words for term in word.terms[:1]),
            *(term for word in self.words for term in word.parts),
            *self.speaker_terms,
            *(term for word in self.words for term in word.terms[1:]),
        ]
        self.terms = list(dict.fromkeys(terms))[:MOST_TERMS]
        """To look up in the index."""


def _words(query: str) -> list[Word]:
    language = language_of(query)
    texts = list(dict.fromkeys(_spellings(query)))
    stop_words = _STOP_WORDS.union(FUNCTION_WORDS[language].split())
    # Beside words, an emoji is mostly a tone of voice.
    symbols = list(dict.fromkeys(symbols_in(query)))
    texts = [text for text in texts if text not in stop_words] or symbols + texts
    if len(texts) > _MOST_WORDS:
        # A long prompt has its request at one end. Between the ends, identifiers and long words say most.
        middle = sorted(texts[_END:-_END], key=lambda text: (is_identifier(text), len(text)), reverse=True)
        texts = texts[-_END:] + texts[:_END] + middle[: _MOST_WORDS - 2 * _END]
    words: dict[str, Word] = {}
    for text in texts:
        if UNSPACED_RUN.match(text) or text in symbols:
            words[text] = Word(text)
        elif WORD.fullmatch(text):
            words.setdefault(stem(text, language), Stemmed(text, language))
        else:
            words[text] = Joined(text, language)
    return list(words.values())


def _spellings(query: str) -> Iterator[str]:
    for token in TOKEN.findall(query):
        yield token
        if not is_identifier(token):
            yield from WORD.findall(token)
    for run in UNSPACED_RUN.findall(query):
        yield from pairs_in(run)
        yield from (character for character in run if character >= "\u3400")  # Each may be a word.


def _occurrences(part: str, text: str, start: int = 0) -> Iterator[int]:
    for _ in range(_MOST_TRIES):
        if (place := text.find(part, start)) < 0:
            return
        yield place
        start = place + 1


def _starts_word(text: str, place: int) -> bool:
    if place <= 0:
        return place == 0
    return not WORD.match(text, place - 1, place) or text[place - 2 : place] in ("\\n", "\\r", "\\t")


def _are_kin(one: str, other: str) -> bool:
    shared = _shared(one, other)
    return shared >= max(_ROOT, min(len(one), len(other)) - 1) and one.isalpha() and other.isalpha()


def _shared(one: str, other: str) -> int:
    """How many characters they start with in common."""
    pairs = enumerate(zip(one, other, strict=False))
    return next((i for i, (a, b) in pairs if a != b), min(len(one), len(other)))
