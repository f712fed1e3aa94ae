"""Checks of the arguments that callers give."""

import math
import re
import reprlib
from importlib.util import find_spec

from memstore._errors import InvalidArgument

MAX_NAME_LENGTH = 256
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


def check_name(what: str, name: object) -> str:
    """Return `name` if it can serve as an id, an agent's name or a key."""
    if not isinstance(name, str) or not name.strip():
        raise InvalidArgument(f"{what} must be a string that is not blank, not {reprlib.repr(name)}")
    if len(name) > MAX_NAME_LENGTH:
        raise InvalidArgument(f"{what} has {len(name):,} characters; shorten it to {MAX_NAME_LENGTH}")
    if found := _UNPRINTABLE.search(name):
        raise InvalidArgument(f"{what} {name!r} holds the unprintable character {found[0]!r}; remove it")
    return name


def check_text(what: str, text: object, most: int) -> str:
    """Return `text` if it is any text that is not empty, of up to `most` characters."""
    if not isinstance(text, str) or not text:
        raise InvalidArgument(f"{what} must be a string that is not empty, not {reprlib.repr(text)}")
    if len(text) > most:
        raise InvalidArgument(f"{what} has {len(text):,} characters; shorten it to {most:,}")
    if found := re.search("[\ud800-\udfff]", text):
        raise InvalidArgument(f"{what} holds {found[0]!r}, which is half of a character; remove it")
    return text


def check_count(what: str, value: object, least: int = 0) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or not least <= value < 2**40:
        raise InvalidArgument(f"{what} must be a whole number from {least} up, not {reprlib.repr(value)}")
    return value


def check_seconds(what: str, value: object, least: float = 0) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not math.isfinite(value):
        raise InvalidArgument(f"{what} must be a number of seconds, not {reprlib.repr(value)}")
    if not least <= value <= 1e10:
        raise InvalidArgument(f"{what} must be from {least:g} to 1e10 seconds, not {value!r}")
    return value


def require_extra(extra: str, what: str, *modules: str, error: type[Exception] = InvalidArgument) -> None:
    if missing := [module for module in modules if not find_spec(module)]:
        raise error(
            f'{what} needs {", ".join(missing)}; in memstore\'s folder, run: pip install ".[{extra}]"'
        )
