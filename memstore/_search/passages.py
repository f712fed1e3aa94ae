"""Finds the stretch of a long text that a query is about."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from itertools import accumulate
from typing import NamedTuple

from memstore._search.query import Query
from memstore._search.spelling import folded, language_of, pieces

_KIN = 0.2  # What a word's kin count for, where the word itself is missing.


class Passage(NamedTuple):
    offset: int
    text: str
    """With "..." where it was cut."""


def locate_passage(text: str, query: str | Query, length: int) -> Passage:
    """The text, or if it is longer than `length` the stretch of it that has the most of the query."""
    start, end = best_stretch(text, Query(query) if isinstance(query, str) else query, length)
    return Passage(start, excerpt(text, start, end))


def excerpt(text: str, start: int, end: int) -> str:
    return "..." * (start > 0) + text[start:end] + "..." * (end < len(text))


def best_stretch(text: str, query: Query, length: int) -> tuple[int, int]:
    if len(text) <= length:
        return 0, len(text)
    originals = list(pieces(text))
    spelled = list(map(folded, originals))
    centre = _centre("".join(spelled), query, max(1, length // 3))
    start = max(0, min(_unfolded(centre, originals, spelled) - length // 2, len(text) - length))
    return start, start + length


def _centre(text: str, query: Query, step: int) -> int:
    """The middle of the matches in the best two neighbouring steps. A rarer word counts for more."""
    language = language_of(text)
    worth: defaultdict[int, float] = defaultdict(float)
    spans: defaultdict[int, list[int]] = defaultdict(list)
    for word in reversed(query.words):  # A tie goes to the end of the query, where its request is.
        found = list(word.places(text, language))
        exact = [place for place, is_exact in found if is_exact]
        places = {place // step: place for place in exact or (place for place, _ in found)}
        windows = {window: place for at, place in places.items() for window in (at - 1, at)}
        for window, place in windows.items():
            worth[window] += (1 if exact else _KIN) / len(places)
            spans[window] += (place, place + len(word.text))
    if not worth:
        return 0
    span = spans[max(worth, key=worth.__getitem__)]
    return (min(span) + max(span)) // 2


def _unfolded(place: int, originals: list[str], spelled: list[str]) -> int:
    """Where a place of the folded text is in the original, which may be longer or shorter."""
    starts = [0, *accumulate(map(len, spelled[:-1]))]
    index = bisect_right(starts, place) - 1
    piece = originals[index]
    within = bisect_left(range(len(piece)), place - starts[index], key=lambda end: len(folded(piece[:end])))
    return sum(map(len, originals[:index])) + within
