"""Prepares texts and queries for FTS5, whose own tokenizer stems only English and needs spaces."""

import re
import threading
from collections import Counter
from typing import Any

_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff"  # Thai, kana, Han, Hangul.
_UNSPACED_RUN = re.compile(f"[{_UNSPACED}]+")
_CYRILLIC_WORD = re.compile(r"[а-яёА-ЯЁ]+")
_PART = re.compile(r"[^\W_]+")
_IDENTIFIER = re.compile(r"[\d_/@\\]|\w\.\w")
_MOST_TERMS = 48
_STOP_WORDS = frozenset(
    """a an the and or but if of to in on at by for with from as is are was were be been am do does did has
    have had i you he she it we they me him her us them my your his its our their this that these those what
    which who whom when where why how s t can could would should will about there
    и в во на с со а но что как это я ты он она мы вы они у к по из за о об от до ли же бы""".split()  # noqa: SIM905
)
_local = threading.local()


def _russian_stemmer() -> Any:
    if not hasattr(_local, "stemmer"):  # A stemmer is not safe to share between threads.
        import Stemmer

        _local.stemmer = Stemmer.Stemmer("russian")
    return _local.stemmer


def indexed_form(text: str) -> str:
    """Russian words as their stems, and each character of an unspaced script as a word."""
    if text.isascii():
        return text
    text = _UNSPACED_RUN.sub(lambda run: f" {' '.join(run[0])} ", text)
    return _CYRILLIC_WORD.sub(lambda word: str(_russian_stemmer().stemWord(word[0].lower())), text)


def _terms(query: str) -> list[str]:
    """Words, whole identifiers, and pairs of neighbouring characters in unspaced scripts."""
    terms = [run[i : i + 2] for run in _UNSPACED_RUN.findall(query) for i in range(max(1, len(run) - 1))]
    for word in _UNSPACED_RUN.sub(" ", query.lower()).split():
        word = word.removesuffix("'s")
        terms += [word] if _IDENTIFIER.search(word) else _PART.findall(word)
    return [term for term in terms if term not in _STOP_WORDS] or terms


def phrases(query: str) -> list[str]:
    """The query as quoted FTS5 phrases of letters and digits, so that nothing in it is syntax."""
    spelled = (" ".join(_PART.findall(indexed_form(term))) for term in _terms(query))
    return [f'"{phrase}"' for phrase in dict.fromkeys(spelled) if phrase][:_MOST_TERMS]


def best_passage(text: str, query: str, length: int) -> str:
    """The text, or if it is longer than `length` the stretch of it that has the most of the query."""
    if len(text) <= length:
        return text
    stems = {
        term.strip(".,;:!?\"'()") if _IDENTIFIER.search(term) else term[: max(4, len(term) - 3)]
        for term in _terms(query)[:_MOST_TERMS]
    }
    starts = range(0, len(text) - length // 2, length // 2)
    found = [
        [stem for stem in stems if stem in window]
        for window in (text[i : i + length].lower() for i in starts)
    ]
    windows_with = Counter(stem for window in found for stem in window)
    best = max(range(len(found)), key=lambda i: sum(1 / windows_with[stem] for stem in sorted(found[i])))
    start = starts[best]
    # Centre on the rarest word, so that it is not cut in two at an edge.
    if found[best]:
        rarest = min(sorted(found[best]), key=windows_with.__getitem__)
        start = max(0, start + text[start : start + length].lower().find(rarest) - length // 2)
    start = min(start, len(text) - length)
    return (
        ("..." if start else "")
        + text[start : start + length]
        + ("..." if start + length < len(text) else "")
    )
