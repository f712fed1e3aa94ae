"""Fills a context's room for recall with the passages that are worth the most, and writes them out."""

import json
import re
from bisect import bisect
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from memstore._messages.text import escape_tag, quoted
from memstore._messages.tokens import estimate_message, estimate_text
from memstore._search.passages import best_stretch, excerpt
from memstore._search.query import Query
from memstore._search.ranking import Candidate, Ranked
from memstore._sessions.labels import day, source

SHORTEST_LINE = 8
"""Tokens. Less room holds no passage."""

_PASSAGE_LENGTH = 800
_PASSAGE_WORTH = 0.3  # Of the whole message's.
_MOST_CHARACTERS_PER_TOKEN = 16
_LONGEST_TITLE = 80
_LABEL_TOKENS = 8
_FIRST_LABEL_TOKENS = 20  # With its date.
_INTRO = (
    "A record of earlier messages that may be relevant, word for word, "
    "each after its number and under its date:\n"
)
_LIKE_A_LABEL = re.compile(
    r"(?<=[\n\r\v\f\x1c-\x1e\x85\u2028\u2029])"
    r"(?=\d++ [^\n:]{1,600}+:|(?:(?:\w{3} )?\d{4}-\d\d-\d\d|No date)(?![ \t]*+\w))"
)


class Choice(NamedTuple):
    """A stretch of a candidate's text."""

    session: str
    seq: int
    start: int
    end: int


class _Offer(NamedTuple):
    """So many characters of the hit at `place`."""

    place: int
    length: int
    tokens: int
    value: float
    """For each token."""


class _Page:
    """The passages that are taken so far, and the room that is left."""

    def __init__(self, room: int, home: str, titles: Mapping[str, str]) -> None:
        self.room, self._home, self._titles = room, home, titles
        self.taken: dict[tuple[str, int], tuple[Choice, Candidate]] = {}
        """In the order that they were taken."""
        self._headings: dict[str, list[tuple[int, str]]] = {}
        self._texts: set[str] = set()

    def take(self, candidate: Candidate, start: int, end: int) -> bool:
        """Add a stretch, or widen the one that is taken, if there is room and it repeats no other."""
        choice = Choice(candidate.session, candidate.entry.seq, start, end)
        if (text := candidate.text[start:end]) in self._texts:
            return False
        cost = estimate_text(_line(choice, candidate))
        headings = self._headings.get(choice.session, [])
        if narrower := self.taken.get(choice[:2]):
            cost -= estimate_text(_line(*narrower))
        else:
            this = (choice.seq, _heading(candidate, self._home, self._titles))
            place = bisect(headings, this)
            before, after = headings[max(0, place - 1) : place], headings[place : place + 1]
            cost += _cost_of([*before, this, *after]) - _cost_of(before + after)
            headings = [*headings[:place], this, *headings[place:]]
        if cost > self.room:
            return False
        self.room -= cost
        self.taken[choice[:2]], self._headings[choice.session] = (choice, candidate), headings
        self._texts.add(text)
        return True


def choose(
    query: Query, ranked: Sequence[Ranked], room: int, home: str, titles: Mapping[str, str]
) -> list[Choice]:
    """What to recall in `room` tokens, by score for each token. The most valuable comes first.

    A long message is on offer twice: as the passage that matches, and whole.
    """
    page = _Page(room - _tokens(render([], home, titles)), home, titles)
    offers = [offer for place, hit in enumerate(ranked) for offer in _offers(place, hit, page.room)]
    # The best hit goes first, in its smaller form, so that short neighbours never crowd it out.
    offers[1:] = sorted(offers[1:], key=lambda offer: offer.value, reverse=True)
    for offer in offers:
        if page.room < SHORTEST_LINE:
            break
        candidate = ranked[offer.place].candidate
        is_taken = (candidate.session, candidate.entry.seq) in page.taken
        if offer.length == len(candidate.text):
            if is_taken or offer.tokens <= page.room:
                page.take(candidate, 0, offer.length)
        elif not is_taken and offer.tokens <= page.room:
            for length in (offer.length, offer.length // 3):  # The stretch may be in a costlier script.
                if page.take(candidate, *best_stretch(candidate.text, query, length)) or offer.place:
                    break
    chosen = list(page.taken.values())
    while chosen and _tokens(render(chosen, home, titles)) > room:  # Lines cost a little more once joined.
        chosen.pop()
    return [choice for choice, _ in chosen]


def _offers(place: int, hit: Ranked, room: int) -> Iterator[_Offer]:
    """The passage of a long message, and then the whole message if it could fit."""
    text = hit.candidate.text
    whole = estimate_text(text) if len(text) <= room * _MOST_CHARACTERS_PER_TOKEN else room
    fits = whole + _FIRST_LABEL_TOKENS <= room
    length = min(_PASSAGE_LENGTH, fitting_length(text[:_PASSAGE_LENGTH], room))
    if len(text) > length and (not fits or (hit.matches and len(text) > 2 * length)):
        tokens = estimate_text(text[:length])
        yield _Offer(place, length, tokens, _PASSAGE_WORTH * hit.score / (tokens + _LABEL_TOKENS))
    if whole < room and text.strip():
        yield _Offer(place, len(text), whole, hit.score / (whole + _LABEL_TOKENS))


def fitting_length(sample: str, tokens: int) -> int:
    """How many characters in the sample's script are likely to fit, with a margin."""
    return max(20, min(2 * tokens, tokens * len(sample) // max(1, estimate_text(sample)) * 2 // 3))


def render(chosen: Sequence[tuple[Choice, Candidate]], home: str, titles: Mapping[str, str]) -> str:
    """The text of the message that carries the passages: other sessions by date, and then `home`."""
    began: dict[str, float] = {}
    for choice, candidate in sorted(chosen, key=lambda pair: pair[0]):
        began.setdefault(choice.session, candidate.entry.when.timestamp())
    lines, last = [], None
    for choice, candidate in sorted(chosen, key=lambda p: (p[0].session == home, began[p[0].session], p[0])):
        heading = _heading(candidate, home, titles)
        lines.append(heading * ((choice.session, heading) != last) + _line(choice, candidate))
        last = (choice.session, heading)
    return _INTRO + quoted("recalled", "\n" + "".join(lines))


def _line(choice: Choice, candidate: Candidate) -> str:
    """A line of the text that looks like a label is indented, so it cannot pass for a message or a date."""
    text = _LIKE_A_LABEL.sub("  ", excerpt(candidate.text, choice.start, choice.end))
    return escape_tag("recalled", f"{choice.seq} {source(candidate.entry)}: {text}\n")


def _heading(candidate: Candidate, home: str, titles: Mapping[str, str]) -> str:
    date = day(candidate.entry) or "No date"
    if candidate.session == home:
        return f"{date}\n"
    title = " ".join((titles.get(candidate.session) or "").split())[:_LONGEST_TITLE]
    where = f"the chat {json.dumps(title, ensure_ascii=False)}" if title else "another chat"
    return escape_tag("recalled", f"{date}, in {where}\n")


def _cost_of(headings: list[tuple[int, str]]) -> int:
    """A heading is written only where it changes."""
    texts = ["", *(text for _, text in headings)]
    return sum(estimate_text(this) for last, this in pairwise(texts) if this != last)


def _tokens(text: str) -> int:
    return estimate_message({"role": "user", "content": text})
