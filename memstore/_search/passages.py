"""Finds the stretch of a long text that a query is about."""

from collections import defaultdict
from typing import NamedTuple

from memstore._search.terms import lowered, stem_of, terms_of

_MOST_STEMS = 48
_MOST_PLACES = 1000  # Of one stem. With more, it says little about where to look.


class Passage(NamedTuple):
    offset: int
    text: str
    """With "..." where it was cut."""


def locate_passage(text: str, query: str, length: int) -> Passage:
    """The text, or if it is longer than `length` the stretch of it that has the most of the query."""
    if len(text) <= length:
        return Passage(0, text)
    start = max(0, min(_centre(lowered(text), query, max(1, length // 3)) - length // 2, len(text) - length))
    end = start + length
    return Passage(start, "..." * (start > 0) + text[start:end] + "..." * (end < len(text)))


def _centre(text: str, query: str, step: int) -> int:
    """The middle of the matches in the best two neighbouring steps. A rarer word counts for more."""
    stems = sorted(dict.fromkeys(map(stem_of, terms_of(query))), key=len, reverse=True)[:_MOST_STEMS]
    worth: defaultdict[int, float] = defaultdict(float)
    spans: defaultdict[int, list[int]] = defaultdict(list)
    for stem in stems:
        places = _places(text, stem, step)
        windows = {window: place for place in places for window in (place // step - 1, place // step)}
        for window, place in windows.items():
            worth[window] += 1 / len(places)
            spans[window] += (place, place + len(stem))
    if not worth:
        return 0
    span = spans[max(worth, key=worth.__getitem__)]
    return (min(span) + max(span)) // 2


def _places(text: str, stem: str, step: int) -> list[int]:
    """The first place of the stem in each step of the text."""
    places: list[int] = []
    start = 0
    while len(places) < _MOST_PLACES and (place := text.find(stem, start)) >= 0:
        places.append(place)
        start = (place // step + 1) * step
    return places
