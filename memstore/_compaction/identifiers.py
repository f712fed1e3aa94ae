"""Collects the ids, paths and numbers in a range, so that none depends on a model remembering it."""

import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain, islice, zip_longest
from operator import itemgetter

from memstore._blocks import Message, blocks_of
from memstore._text import block_text
from memstore._tokens import estimate_text

_WORD = re.compile(r"[A-Za-z0-9_~/.$€£#][A-Za-z0-9_~/.@:+=%?&#\\-]*+(?:,\d{3})*+(?:\.\d+)?")
_JSON_SYNTAX = re.compile(r'"[A-Za-z_]++\d?"\s*+:|\\[nrt]|\\u[0-9a-f]{4}|^\[call [^\s\]]++\]')
_TIME_AFTER_DATE = re.compile(r"T(?<=\d{4}-\d\d-\d\dT)[\d:.]++Z?")
_QUANTITY = re.compile(r"[\d$€£#.,:/+%-]++(?:st|nd|rd|th|[AP]M|[ap]m)?")
_NUMERIC_NAME = re.compile(r"#\d+|\+?\d{5,}|\+?\d++(?:[-/.]\d++){2,}")  # Also dates, versions and addresses.
_NAME = re.compile(r"\d|[A-Za-z][_@/\\]\w|\w\.[a-z]{2,4}$|^[A-Z]{3,8}$|^[~.]?/\w")
_DIGITS = re.compile(r"\d+")
_LETTERS = re.compile(r"[A-Za-z0-9]+")
_LONGEST = 200
_MOST_READ = 100_000  # Far more than any list holds.
_NUMBER = ""  # The family of amounts and times.
_NUMBER_TURN = 4  # They get one place for this many that each family of names gets.


def _without_prose(text: str) -> str:
    """Plain words are most of a text, and string methods drop them far faster than the patterns would."""
    return " ".join([word for word in text.split() if not (word.isalpha() and word[1:].islower())])


def _found_in(text: str) -> Iterator[str]:
    for match in _WORD.finditer(_TIME_AFTER_DATE.sub("", _without_prose(_JSON_SYNTAX.sub(" ", text)))):
        word = match[0].rstrip(".:?-=&\\")
        if 2 <= len(word) <= _LONGEST and (
            sum(map(str.isdigit, word)) >= 2 if _QUANTITY.fullmatch(word) else _NAME.search(word)
        ):
            yield word


def _families(words: list[str]) -> dict[str, list[str]]:
    """Words that differ only in their digits are a family. The rest go together by their outline."""
    patterns = Counter(_DIGITS.sub("0", word) for word in words)
    families = defaultdict(list)
    for word in words:
        if _QUANTITY.fullmatch(word) and not _NUMERIC_NAME.fullmatch(word):
            family = _NUMBER
        elif patterns[pattern := _DIGITS.sub("0", word)] > 1:
            family = pattern
        elif word.isalnum():
            family = f"{len(word)} letters"
        else:
            family = "".join(sorted(set(_LETTERS.sub("", word)))) + " marks"
        families[family].append(word)
    return families


def collect_identifiers(
    messages: Iterable[Message], earlier: tuple[str, ...], tokens: int
) -> tuple[str, ...]:
    """The most useful that fit in `tokens`, from the messages and from the list before.

    Families take turns, so that a hundred flight numbers cannot push out the one card. In a family,
    what someone said or passed to a tool goes first, newest first; what tools merely listed
    alternates with the earlier list.
    """
    said: dict[str, None] = {}
    listed: dict[str, None] = {}
    for message in reversed(list(messages)):
        for block in blocks_of(message) if message["role"] != "system" else ():
            found = listed if str(block.get("type")).endswith("tool_result") else said
            if len(found) < _MOST_READ:
                found |= dict.fromkeys(islice(_found_in(block_text(block)), _MOST_READ))

    before = set(earlier)
    turns = []
    for family, words in _families(list(said | dict.fromkeys(earlier) | listed)).items():
        queue = chain(
            (word for word in words if word in said),
            *zip_longest(
                (word for word in words if word in before and word not in said),
                (word for word in words if word not in before and word not in said),
            ),
        )
        pace = _NUMBER_TURN if family == _NUMBER else 1
        turns += [(pace * place, word) for place, word in enumerate(filter(None, queue), 1)]

    ranked = [word for _, word in sorted(turns, key=itemgetter(0))][: max(0, tokens)]
    count = bisect_right(
        range(len(ranked)), tokens, key=lambda last: estimate_text(" ".join(ranked[: last + 1]))
    )
    return tuple(ranked[:count])
