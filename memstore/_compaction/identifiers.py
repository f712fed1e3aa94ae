"""Collects the ids, paths and numbers in a range, so that none depends on a model remembering it."""

import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain, filterfalse, islice, zip_longest
from operator import itemgetter

from memstore._messages.blocks import Message, blocks_of
from memstore._messages.text import block_text
from memstore._messages.tokens import estimate_text

_WORD = re.compile(r"[A-Za-z0-9_~/.$€£#][A-Za-z0-9_~/.@:+=%?&#\\-]*+(?>(?:,\d{3})*)(?:\.\d+)?")
# Apart, each starts with a literal, which the engine finds far faster than it tries alternatives.
_JSON_SYNTAX = [
    re.compile(pattern)
    for pattern in (r'"[A-Za-z_]++\d?"\s*+:', r"\\(?:[nrt]|u[0-9a-f]{4})", r"\A\[call [^\s\]]++\]")
]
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


def _candidates(text: str, seen: set[str]) -> str:
    """Words that are plain, or were `seen`, are most of a text. They are dropped before any slow pattern."""
    for syntax in _JSON_SYNTAX:
        text = syntax.sub(" ", text)
    words = list(filterfalse(seen.__contains__, text.split()))
    seen.update(words)
    return " ".join([word for word in words if not (word.isalpha() and word[1:].islower())])


def _found_in(text: str, seen: set[str]) -> Iterator[str]:
    for match in _WORD.finditer(_TIME_AFTER_DATE.sub("", _candidates(text, seen))):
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
    seen_said: set[str] = set()
    seen_listed: set[str] = set()
    for message in reversed(list(messages)):
        for block in blocks_of(message) if message["role"] != "system" else ():
            is_result = str(block.get("type")).endswith("tool_result")
            found, seen = (listed, seen_listed) if is_result else (said, seen_said)
            if len(found) < _MOST_READ:
                found |= dict.fromkeys(islice(_found_in(block_text(block), seen), _MOST_READ))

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
