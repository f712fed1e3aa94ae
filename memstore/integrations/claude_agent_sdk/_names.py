"""Names for the SDK's transcripts."""

import reprlib
from hashlib import blake2b
from typing import Any
from urllib.parse import quote, unquote

from memstore import InvalidArgument

_LONGEST_ID = 256

Path = tuple[str, ...]
"""A project's key, then a session's id, then a subpath."""


def path_of(key: Any, *names: str) -> Path:
    """The fields of `key` that are named. Only `subpath` may be missing."""
    try:
        given = {name: key.get(name) for name in names}
    except AttributeError:
        raise InvalidArgument(f"a key is a dict with {' and '.join(names[:2])}, not {key!r:.80}") from None
    if given.get("subpath", "") is None:
        del given["subpath"]
    for name, value in given.items():
        if not isinstance(value, str):
            raise InvalidArgument(f"the key's {name} must be a string, not {reprlib.repr(value)}")
    if given.get("subpath") == "":
        raise InvalidArgument("the key's subpath is empty; leave it out for the main transcript")
    return tuple(given.values())


def _escaped(part: str) -> str:
    return quote(part, safe="", errors="surrogatepass")


def session_id(owner: str | None, path: Path) -> str:
    """No two paths share one: a part cannot hold a slash, and only a shortened id holds a `#`.

    Ids are global and keys are the caller's choice, so each owner has ids of its own.
    """
    whole = "/".join([f"claude@{_escaped(owner)}" if owner else "claude", *map(_escaped, path)])
    if len(whole) <= _LONGEST_ID:
        return whole
    digest = blake2b(whole.encode(), digest_size=16).hexdigest()
    return f"{whole[: _LONGEST_ID - len(digest) - 1]}#{digest}"


def member_name(path: Path) -> str:
    """In the group that is named after its parent."""
    return _escaped(path[-1])


def child_of(parent: Path, name: str) -> Path:
    return (*parent, unquote(name, errors="surrogatepass"))
