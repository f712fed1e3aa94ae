"""One spelling for all the ways to type a word, and the stem that its forms share."""

import re
import threading
import unicodedata
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

SYLLABLES = "\u3400-\u9fff\uac00-\ud7af"
"""Han and Hangul, in which one character may be a word."""
UNSPACED = f"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3041-\u30fa\u30fc-\u30ff{SYLLABLES}"
"""Those, with Thai, Lao, Burmese, Khmer and kana."""
UNSPACED_RUN = re.compile(f"[{UNSPACED}]+")
LETTER = rf"(?:[^\W_{UNSPACED}]|[\u0900-\u0963\u0970-\u0dff])"
"""A letter or digit of a script with spaces. Indic vowel signs are not `\\w`."""
WORD = re.compile(f"{LETTER}{{1,64}}")

_ESCAPED_LETTER = re.compile(r"\\u(?!d[89a-f])([0-9a-f]{4})", re.IGNORECASE)
_OPTIONAL_MARKS = re.compile(
    "[\u0300-\u036f"  # Accents.
    "\u0591-\u05bd\u05bf\u05c1\u05c2\u05c4\u05c5\u05c7"  # Hebrew points.
    "\u0610-\u061a\u0640\u064b-\u065f\u0670"  # Arabic vowel marks, and the stroke that stretches a word.
    "\u00ad\u200c-\u200f\u2060\ufe00-\ufe0f]"  # Invisible hints on how to draw it.
)
# Putting a run of marks in order takes quadratic time, so a run that no language has is broken up.
_MANY_MARKS = re.compile(r"[^\0-\x7f\w](?:[^\0-\x7f\w]|[\uff9e\uff9f]){30}")
_RAISED = "⁰¹²³⁴-⁹"
# After one or two letters it is a power, as in "km²", which is also typed "km2".
_FOOTNOTE = re.compile(f"[{_RAISED}](?<![{_RAISED}].)(?:(?<![a-zA-Z].)|(?<=[a-zA-Z]{{3}}.))[{_RAISED}]*")
_LATIN_LETTER = re.compile(r"LATIN SMALL (?:LETTER|LIGATURE) (?:DOTLESS )?([A-Z]|AE|OE)(?: WITH .*)?")
_PERSIAN = {"\u06a9": "\u0643", "\u06cc": "\u064a"}  # Kaf and yeh, as an Arabic keyboard types them.
_MOST_CHARACTERS = 20_000
_PIECE_LENGTH = 20_000
_PIECE = re.compile(rf".{{1,{_PIECE_LENGTH}}}\S{{0,200}}", re.DOTALL)
_SCRIPT_STEMMERS = {
    "ARABIC": "arabic",
    "ARMENIAN": "armenian",
    "CYRILLIC": "russian",
    "DEVANAGARI": "hindi",
    "GREEK": "greek",
    "TAMIL": "tamil",
}
# The script does not tell these languages apart, but their commonest words do. They are spelled folded.
FUNCTION_WORDS = {
    "english": """a an the and or but if of to in on at by for with from as is are was were be been am do does
        did has have had i you he she it we they me him her us them my your his its our their this that these
        those what which who whom when where why how s t m d ll re ve can could would should will about
        there""",
    "dutch": "de het een en van ik je niet dat op voor zijn met ook maar naar wij hebben heb waar",
    "finnish": "ja on ei etta se han mina mutta oli ovat kun olen tama mita missa kanssa",
    "french": "le la les un une des du de et est je tu il nous vous pas que qui dans pour sur avec sont au",
    "german": "der die das den dem ein eine und ist ich wir sie nicht mit von zu auf fur sind im wo habe",
    "italian": "il la le gli un una di che e non per con sono della del ho nel dove abbiamo",
    "portuguese": "o os um uma de da dos que e nao para com em eu voce na onde sao foi",
    "spanish": "el la los las un una de del que y es en por para con se yo mi donde esta estan",
    "swedish": "och att det som en ett ar jag inte pa av har vi med till den var",
    "turkish": "ve bir bu icin ile cok ben ne da de mi degil ama nerede var",
}
LANGUAGES = tuple(FUNCTION_WORDS)
_TELLING = {language: frozenset(words.split()) for language, words in FUNCTION_WORDS.items()}
_NOT_ENGLISH = frozenset().union(*_TELLING.values()) - _TELLING["english"]
_LEAD = 2  # Function words by which another language must be ahead of English.
_SAMPLE = 300  # Characters that tell a text's language.
_stemmers = threading.local()  # A stemmer is not safe to share between threads.


class _Translation(dict[int, str]):
    """A table for `str.translate` that is filled as characters are met."""

    def __init__(self, translate: Callable[[str], str]) -> None:
        self._translate = translate

    def __missing__(self, code: int) -> str:
        if len(self) >= _MOST_CHARACTERS:
            self.clear()
        self[code] = found = self._translate(chr(code))
        return found


def _set_apart(character: str) -> str:
    """Signs such as ™, № and ½ decompose into letters or digits, which must not join the next word."""
    form, *parts = unicodedata.decomposition(character).split() or [""]
    is_sign = unicodedata.category(character) in ("So", "Sc", "No") and form != "<square>"
    return f" {character} " if is_sign and len(parts) > 1 else character


def _plain(character: str) -> str:
    """For the letters and digits that Unicode does not decompose, such as ł, œ and ٣."""
    if character.isdecimal():
        return str(int(character))
    letter = _LATIN_LETTER.fullmatch(unicodedata.name(character, ""))
    return letter[1].lower() if letter else _PERSIAN.get(character, character)


_SET_APART, _PLAIN = _Translation(_set_apart), _Translation(_plain)


def pieces(text: str) -> Iterator[str]:
    """The text in parts that end between words, so that a huge one is never a list of all its words."""
    return iter([text]) if len(text) <= _PIECE_LENGTH else (piece[0] for piece in _PIECE.finditer(text))


def folded(text: str) -> str:
    """Without case, width, accents, optional vowel marks or JSON's escapes of letters."""
    if "\\u" in text:
        text = _ESCAPED_LETTER.sub(lambda letter: chr(int(letter[1], 16)), text)
    if text.isascii():
        return text.lower()
    text = _MANY_MARKS.sub(r"\g<0> ", text)
    if not unicodedata.is_normalized("NFKC", text):
        text = _FOOTNOTE.sub(r" \g<0> ", text).translate(_SET_APART)
    text = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", text).casefold())
    text = text.replace("и\u0306", "й").translate(_PLAIN)  # The Russian stemmer needs its й.
    return unicodedata.normalize("NFC", _OPTIONAL_MARKS.sub("", text))


def language_of(text: str) -> str:
    """The stemmer for the Latin words of a folded text. It is English unless another is clearly ahead."""
    words = text[:_SAMPLE].split()
    if len(_NOT_ENGLISH.intersection(words)) < _LEAD:
        return "english"
    votes = {language: len(telling.intersection(words)) for language, telling in _TELLING.items()}
    best = max(votes, key=votes.__getitem__)
    return best if votes[best] >= votes["english"] + _LEAD else "english"


def symbols_in(text: str) -> list[str]:
    """Emoji and the like."""
    return [] if text.isascii() else [each for each in text if unicodedata.category(each) == "So"]


def script_of(word: str) -> str:
    return unicodedata.name(word[0], "").partition(" ")[0]


@lru_cache(maxsize=32_768)
def stem(word: str, language: str) -> str:
    """Of a folded word. Its script chooses the stemmer if it can. A word with a digit stays as it is."""
    if any(map(str.isdigit, word)):
        return word
    return _stemmer(_SCRIPT_STEMMERS.get(script_of(word), language)).stemWord(word) or word


def _stemmer(language: str) -> Any:
    if not hasattr(_stemmers, language):
        import Stemmer

        setattr(_stemmers, language, Stemmer.Stemmer(language, 0))
    return getattr(_stemmers, language)
