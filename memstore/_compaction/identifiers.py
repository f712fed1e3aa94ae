"""Collects the ids, paths and numbers in a range, so that none depends on a model remembering it."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, zip_longest

from memstore._blocks import Message, blocks_of
from memstore._text import block_text
from memstore._tokens import estimate_text

_WORD = re.compile(r"[A-Za-z0-9_~/.$€£#][A-Za-z0-9_~/.@:+=%?&#\\-]*+(?:,\d{3})*+(?:\.\d+)?")
_JSON_KEY = re.compile(r'"[A-Za-z_]+"\s*:|\\[nrt]|^\[call \S+\]')
_TIME_OF_DAY = re.compile(r"(?<=\d{4}-\d\d-\d\d)T[\d:.]+Z?")
_QUANTITY = re.compile(r"[\d$€£#.,:/+%-]+(?:st|nd|rd|th|[AP]M|[ap]m)?")
_NAME = re.compile(r"\d|[A-Za-z][_@/\\]\w|\w\.[a-z]{2,4}$|^[A-Z]{5,8}$|^[~.]?/\w")
_LONGEST = 200


def _found_in(text: str) -> Iterator[tuple[str, bool]]:
    """Each identifier, and whether it is a name rather than a number, a date or a time."""
    for match in _WORD.finditer(_TIME_OF_DAY.sub("", _JSON_KEY.sub(" ", text))):
        word = match[0].rstrip(".:?-=&\\")
        if not 2 <= len(word) <= _LONGEST:
            continue
        if _QUANTITY.fullmatch(word):
            if sum(map(str.isdigit, word)) >= 2:
                yield word, word.lstrip("#").isdigit() and len(word) >= 5
        elif _NAME.search(word):
            yield word, True


def collect_identifiers(
    messages: Iterable[Message], earlier: tuple[str, ...], tokens: int
) -> tuple[str, ...]:
    """The most useful that fit in `tokens`, from the messages and from the list before.

    Names go before numbers. Among each, those that someone said or passed to a tool go first; what
    tools merely listed shares the rest with the earlier list, so one long result cannot flush it.
    """
    found: dict[tuple[bool, bool], list[str]] = {
        (name, said): [] for name in (True, False) for said in (True, False)
    }
    for message in reversed(list(messages)):
        for block in blocks_of(message) if message["role"] != "system" else ():
            said = not str(block.get("type")).endswith("tool_result")
            for word, is_name in _found_in(block_text(block)):
                found[is_name, said].append(word)
    names = {word for word, is_name in _found_in(" ".join(earlier)) if is_name}

    ranked: list[str] = []
    for is_name in (True, False):
        before = [word for word in earlier if (word in names) == is_name]
        listed = dict.fromkeys(found[is_name, False])
        ranked += found[is_name, True]
        ranked += filter(None, chain.from_iterable(zip_longest(before, listed)))

    kept = []
    for word in dict.fromkeys(ranked):
        tokens -= estimate_text(f" {word}")
        if tokens < 0:
            break
        kept.append(word)
    return tuple(kept)
