"""Prepares texts and queries for FTS5, whose own tokenizer stems only English and needs spaces."""

import re
import threading
from collections.abc import Iterator
from typing import Any

_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff"  # Thai, kana, Han, Hangul.
_UNSPACED_RUN = re.compile(f"[{_UNSPACED}]+")
_CYRILLIC_WORD = re.compile(r"([а-яё]+)")
_PIECE = re.compile(r".{1,50000}\w{0,200}", re.DOTALL)  # So that a huge text is never a list of its words.
_ESCAPED_LETTER = re.compile(r"\\u(?!d[89a-f])([0-9a-f]{4})", re.IGNORECASE)
_AFTER_ESCAPED_SPACE = re.compile(r"\\[nrt]([^\s\\]+)")
_BETWEEN_WORDS = re.compile(r"""['’]s\b|(?<!\d),|,(?!\d)|[\s;'’"“”«»(){}\[\]<>|，。、；：？！]""")
_PART = re.compile(r"[^\W_]+")
_IDENTIFIER = re.compile(r"[\d_/@\\]|\w\.\w")
_LONGEST_PHRASE = 32
_LONGEST_UNSPACED_WORD = 3
_MOST_TERMS = 1000
_STOP_WORDS = frozenset(
    """a an the and or but if of to in on at by for with from as is are was were be been am do does did has
    have had i you he she it we they me him her us them my your his its our their this that these those what
    which who whom when where why how s t m d ll re ve can could would should will about there
    и в во на с со а но что как это я ты он она мы вы они у к по из за о об от до ли же бы""".split()  # noqa: SIM905
)
_local = threading.local()


def _russian_stemmer() -> Any:
    if not hasattr(_local, "stemmer"):  # A stemmer is not safe to share between threads.
        import Stemmer

        _local.stemmer = Stemmer.Stemmer("russian")
    return _local.stemmer


def indexed_form(text: str) -> str:
    """Russian words as their stems, each character of an unspaced script as a word, and the words
    that JSON's escapes would hide."""
    if text.isascii() and "\\" not in text:
        return text
    return "".join(_spelled(_unescaped(piece[0])) for piece in _PIECE.finditer(text))


def _unescaped(text: str) -> str:
    r"""`\nfoo` may be a new line or part of a Windows path, so both readings are kept."""
    text = _ESCAPED_LETTER.sub(lambda letter: chr(int(letter[1], 16)), text)
    return " ".join([text, *_AFTER_ESCAPED_SPACE.findall(text)])


def _spelled(text: str) -> str:
    if text.isascii():
        return text
    parts = _CYRILLIC_WORD.split(_UNSPACED_RUN.sub(lambda run: f" {' '.join(run[0])} ", lowered(text)))
    if len(parts) > 1:
        parts[1::2] = _russian_stemmer().stemWords(parts[1::2])
    return "".join(parts)


def lowered(text: str) -> str:
    """In lower case, and as long as it was: the Turkish İ alone would become two characters."""
    return text.replace("İ", "i").lower()


def _terms(query: str) -> Iterator[str]:
    for word in _BETWEEN_WORDS.split(_UNSPACED_RUN.sub(" ", query)):
        yield word.strip(".:!?*`-")
        if not _IDENTIFIER.search(word):
            yield from _PART.findall(word)
    for run in _UNSPACED_RUN.findall(query):
        yield from (run[i : i + 2] for i in range(max(1, len(run) - 1)))
        if len(run) > _LONGEST_UNSPACED_WORD:  # A sentence, in which a word may be a single character.
            yield from run


def terms_of(query: str) -> list[str]:
    """Words, whole identifiers, and pairs of neighbouring characters in unspaced scripts."""
    terms = [term for term in dict.fromkeys(_terms(lowered(query))) if _PART.search(term)]
    return ([term for term in terms if term not in _STOP_WORDS] or terms)[:_MOST_TERMS]


def phrases(query: str) -> list[str]:
    """The query as quoted FTS5 phrases of letters and digits, so that nothing in it is syntax."""
    spelled = (" ".join(_PART.findall(_spelled(term))[:_LONGEST_PHRASE]) for term in terms_of(query))
    return [f'"{phrase}"' for phrase in dict.fromkeys(spelled)]


def stem_of(term: str) -> str:
    """Roughly what the forms of a term begin with, for finding it in a text."""
    return term if _IDENTIFIER.search(term) else term[: max(4, len(term) - 3)]
