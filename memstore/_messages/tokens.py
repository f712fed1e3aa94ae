"""A local estimate of how many tokens Claude will count, erring high for the newest tokenizer.

Estimates add up exactly, so a total can be kept one message at a time. Nothing here raises on
malformed content: the log holds whatever was appended.
"""

import json
import string
from binascii import unhexlify
from collections.abc import Iterable, Mapping, Sequence
from typing import Any
from zlib import adler32

from memstore._messages.blocks import SERVER_CALLS, THINKING, ForCode
from memstore._messages.media import image_info, pdf_pages

# Text. Whether a token ends between two bytes depends mostly on what kinds of bytes they are, so
# each pair of neighbours has a cost, in 32nds of a token. `benchmarks/tokens.py --fit` makes the
# costs, safety margin included. None is negative, so a text never costs less than its prefix.
_UNIT = 32
_CLASSES = (
    b" ",
    b"\n\t\r",
    string.digits.encode(),
    string.ascii_uppercase.encode(),
    b"e",
    b"aiu",
    b"oy",
    b"thw",
    b"nrs",
    b"dlcmpfg",
    b"bkvjqxz",
    b"\"'",
    b".,:;",
    b"-=*#",
    bytes(range(0x80)),  # The rest of ASCII.
    bytes(range(0x80, 0x100)),
)
# fmt: off
_PAIR_COSTS = bytes((  # A row for the class of the first byte, a column for that of the second.
      2,  12,  35,  23,  29,   9,  19,   6,  15,  18,  40,  29,  46,  24,  26,  28,  # space
     30,   5,  32,  40,  25,  35,  23,  36,  43,  17,  36,  68,  48,  46,  48,   2,  # newline, tab
     33,  42,  12,  42,  30,  35,  26,  35,  32,  35,  37,  44,  40,  27,  38,  11,  # digit
      2,  24,  28,  34,  44,  59,  24,  14,  31,  39,  43,  48,  45,  37,  38,  36,  # capital
      2,  21,  34,  23,  25,  19,  21,   8,  12,   2,   2,   7,  11,  19,   8,  31,  # e
     42,  53,  65,  49,  13,  30,   2,   8,  10,   2,  27,  43,  66,  39,  40,  19,  # a i u
      9,  31,  34,  37,  43,   2,   4,  12,   2,   4,  22,  15,  38,  18,  28,  14,  # o y
      2,  32,  31,  29,   3,   2,   9,   2,  13,  60, 102,  20,  30,  26,  12,  12,  # t h w
     17,  41,  41,  37,   2,   7,   5,  12,   2,  16,  41,  13,  39,  28,  23,  10,  # n r s
      2,  38,  61,  45,   8,   7,   7,  17,  12,  26,  36,  31,  30,  29,  33,  20,  # d l c m p f g
     49,  31,  45,  51,  11,  12,  30,  25,  25,  18,  65,  63,  29,  40,  33,   8,  # b k v j q x z
     36,  49,  15,  30,  26,  12,   3,  26,  18,  15,  18,   2,  19,  50,  30,  83,  # quote
     14,  42,  25,  34,  27,  28,  12,  34,  36,  30,  22,  31,  23,  28,  29,  13,  # . , : ;
     11,  28,  35,  37,  18,  25,  28,  29,  48,  41,  44,   2,  47,   6,  55,  21,  # - = * #
     14,  41,  44,  32,  24,  27,  26,  36,  25,  25,  36,  30,  35,  52,  31,   2,  # other ASCII
     17,   2,  10,  34,  18,  21,  25,  40,  17,  23,  18,  80,  44,  27,   8,   0,  # not ASCII
))
# fmt: on
_LONG_WORD = b"a" * 8  # Long words are rare words, which break into more pieces.
_LONG_WORD_COST = 31
_SCRIPT_COSTS = {  # For a character, by the lowest first byte of its range in UTF-8.
    0xC2: 50,  # Latin-1
    0xC4: 40,  # Latin Extended
    0xC8: 45,  # Phonetic letters, combining marks
    0xCE: 25,  # Greek
    0xD0: 13,  # Cyrillic
    0xD2: 22,  # Cyrillic Extended, Armenian
    0xD7: 27,  # Hebrew
    0xD8: 25,  # Arabic
    0xDA: 36,  # Arabic Extended, Syriac, Thaana
    0xE0: 33,  # Indic scripts, Thai
    0xE1: 26,  # Georgian, Ethiopic, Khmer, Vietnamese
    0xE2: 56,  # Punctuation, symbols
    0xE3: 26,  # Kana
    0xE4: 65,  # Han
    0xEA: 52,  # Hangul
    0xEE: 56,  # Private use, full-width forms
    0xF0: 127,  # Emoji, rare Han
}
_CLASS_OF = bytes(next(b"%x" % i for i, c in enumerate(_CLASSES) if byte in c)[0] for byte in range(256))
_LETTER_OF = bytes(b" a"[chr(byte) in string.ascii_lowercase] for byte in range(256))
_SCRIPT_COST_OF = bytes(
    _SCRIPT_COSTS.get(max(k for k in (0, *_SCRIPT_COSTS) if k <= b), 0) for b in range(256)
)
_NOT_FIRST_BYTES = bytes(range(0xC2))
_MAX_COST = 127
_SUM_STEP = 65_519 // _MAX_COST

# What the API puts around the content, in tokens.
_REQUEST = 8
_MIN_OVERHEAD = 220  # A small request has no margin to absorb the hidden prompt of structured output.
_MESSAGE = 4
_CALL = 30
_ARGUMENT = 14
_RESULT = 26
_TOOL_PROMPT = 660
_SERVER_TOOLS = {
    "advisor": 900,
    "bash": 400,
    "browser_toolset": 6700,
    "code_execution": 2600,
    "computer_toolset": 4600,
    "computer": 1900,
    "text_editor": 1100,
    "tool_search": 300,
    "web_fetch": 900,
    "web_search": 2400,
}
_OTHER_SERVER_TOOL = 1600

_PATCH_PIXELS = 28
_MAX_IMAGE = 4784
_DOCUMENT = 60
_CITATION_PROMPT = 650
_CITATION = 20
_PAGE = 3500  # A picture of the page, and its text.
_UNSEEN_PAGES = 3
_BASE64_PER_UNSEEN_PAGE = 64_000
_MP3_PER_TOKEN, _WAV_PER_TOKEN = 500, 2000  # Of base64. At ten tokens a second, that is 30 and 120 kbit/s.
_SIGNATURE_ENVELOPE = 200  # Characters of a signature that are there however short the thinking.
_MAX_DEPTH = 16

_to_json = json.JSONEncoder(ensure_ascii=False, skipkeys=True, default=str).encode


def estimate_text(text: str) -> int:
    data = b" " + text.encode("utf-8", "surrogatepass")
    cost = _sum(_pairs(data).translate(_PAIR_COSTS)) + _long_words(data) * _LONG_WORD_COST
    if not text.isascii():
        cost += _sum(data.translate(_SCRIPT_COST_OF, _NOT_FIRST_BYTES))
    return -(-cost // _UNIT)


def estimate_block(block: object) -> int:
    return _block(block, 0)


def estimate_message(message: Mapping[str, Any]) -> int:
    return _MESSAGE + _content(message.get("content"), 0)


def estimate_overhead(system: object, tools: Sequence[Any] | None, budget: int | None = None) -> int:
    """Everything in a request but its messages and deferred tools. The allowance for hidden prompts takes
    at most a tenth of a `budget`."""
    total = _REQUEST + _content(system, 0)
    if tools:
        total += _TOOL_PROMPT + sum(estimate_tool(tool) for tool in tools if not is_deferred(tool))
    return max(total, _MIN_OVERHEAD if budget is None else min(_MIN_OVERHEAD, budget // 10))


def estimate_tokens(
    messages: Iterable[Mapping[str, Any]], system: object = None, tools: Sequence[Any] | None = None
) -> int:
    """Estimate a request's input tokens, with no network call. It errs on the high side.

    Tools with `defer_loading` are not counted.
    """
    return estimate_overhead(system, tools) + sum(map(estimate_message, messages))


def _pairs(data: bytes) -> bytes:
    """One byte for each pair of neighbours: with classes as hex digits, decoding joins them."""
    classes = data.translate(_CLASS_OF)
    size = len(classes)
    return unhexlify(classes[: size - size % 2] + classes[1 : size - 1 + size % 2])


def _long_words(data: bytes) -> int:
    return data.translate(_LETTER_OF).count(_LONG_WORD)


def _sum(costs: bytes) -> int:
    """`sum(costs)`, several times faster: the low half of Adler-32 is the sum modulo 65,521."""
    total = 0
    for start in range(0, len(costs), _SUM_STEP):
        total += adler32(costs[start : start + _SUM_STEP], 0) & 0xFFFF
    return total


def _content(content: object, depth: int) -> int:
    if isinstance(content, str):
        return estimate_text(content)
    if isinstance(content, (list, tuple)):
        return sum([_block(block, depth) for block in content])
    return 0 if content is None else _block(content, depth)


def _block(block: object, depth: int) -> int:
    if not isinstance(block, dict):
        # A plain list of messages often holds the SDK's own block objects.
        to_dict = getattr(block, "to_dict", None)
        return _block(to_dict(), depth) if to_dict else _json(block)
    if depth > _MAX_DEPTH:
        return _json(block)
    depth += 1
    kind = block.get("type")
    if kind == "text":
        citations = block.get("citations")
        cited = _CITATION * len(citations) if isinstance(citations, list) else 0
        return cited + _content(block.get("text"), depth)
    if kind == "tool_result":
        return _RESULT if type(block) is ForCode else _RESULT + _content(block.get("content"), depth)
    if kind == "tool_use" or kind in SERVER_CALLS:
        arguments = block.get("input")
        frame = _CALL + (_ARGUMENT * len(arguments) if isinstance(arguments, dict) else 0)
        return frame + _content(block.get("name"), depth) + _json(arguments)
    if kind in THINKING:
        # The visible text may be a summary, or empty. The whole of it is in the encrypted part.
        hidden = max(0, _length(block.get("signature") or block.get("data")) - _SIGNATURE_ENVELOPE)
        return _MESSAGE + max(_content(block.get("thinking"), depth), hidden * 3 // 10)
    if kind == "image":
        return _MESSAGE + _image(block.get("source"))
    if kind in ("document", "search_result"):
        return _document(block, depth)
    if kind == "input_audio" and isinstance(source := block.get("source"), dict):
        is_compressed = source.get("media_type") != "audio/wav"
        return _MESSAGE + _length(source.get("data")) // (_MP3_PER_TOKEN if is_compressed else _WAV_PER_TOKEN)
    return sum(_field(name, value, depth) for name, value in block.items())


def _field(name: object, value: object, depth: int) -> int:
    """A field of a server tool's result or of an unknown block, which may hold images and documents."""
    if isinstance(value, str) and str(name).startswith("encrypted_"):
        return len(value) * 9 // 20
    return 2 + estimate_text(str(name)) + _content(value, depth)


def _image(source: object) -> int:
    data = source.get("data") if isinstance(source, dict) else None
    info = image_info(data) if isinstance(data, str) else None
    if info is None:
        return _MAX_IMAGE
    return min(_MAX_IMAGE, -(-info.width // _PATCH_PIXELS) * -(-info.height // _PATCH_PIXELS))


def _document(block: dict[str, Any], depth: int) -> int:
    source = block.get("source")
    if not isinstance(source, dict):  # A search result's source is its address.
        body = _content(source, depth) + _content(block.get("content"), depth)
    elif source.get("type") in ("text", "content"):
        body = _content(source.get("data") or source.get("content"), depth)
    else:
        data = source.get("data")
        pages = pdf_pages(data) if isinstance(data, str) else None
        body = _PAGE * (pages or max(_UNSEEN_PAGES, _length(data) // _BASE64_PER_UNSEEN_PAGE))
    citations = block.get("citations")
    if isinstance(citations, dict) and citations.get("enabled"):
        body += _CITATION_PROMPT + body // 4  # Each sentence gets a label.
    return _DOCUMENT + body + _content(block.get("title"), depth) + _content(block.get("context"), depth)


def is_deferred(tool: object) -> bool:
    return isinstance(tool, dict) and bool(tool.get("defer_loading"))


def estimate_tool(tool: object) -> int:
    kind = tool.get("type") if isinstance(tool, dict) else None
    if not isinstance(kind, str) or kind == "custom":
        return _json(tool)
    return next((cost for name, cost in _SERVER_TOOLS.items() if kind.startswith(name)), _OTHER_SERVER_TOOL)


def _length(value: object) -> int:
    return len(value) if isinstance(value, str) else 0


def _json(value: object) -> int:
    try:
        return estimate_text(_to_json(value))
    except (RecursionError, ValueError):
        # Too deep, or too long a number, to be written as JSON: no request can carry it either.
        return _RESULT
