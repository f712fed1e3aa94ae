"""Names for the SDK's transcripts, and the lists of a project's sessions and of a session's subpaths."""

import reprlib
from hashlib import blake2b
from typing import Any
from urllib.parse import quote, unquote

from memstore._checks import MAX_NAME_LENGTH
from memstore._errors import InvalidArgument
from memstore._ops.handle import Backend, Handle
from memstore._ops.sessions import Snapshot, read_snapshot
from memstore._store.effects import Op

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


def session_id(path: Path) -> str:
    """No two paths share one: a part cannot hold a slash, and only a shortened id holds a `#`."""
    whole = "/".join(["claude", *map(_escaped, path)])
    if len(whole) <= MAX_NAME_LENGTH:
        return whole
    digest = blake2b(whole.encode(), digest_size=16).hexdigest()
    return f"{whole[: MAX_NAME_LENGTH - len(digest) - 1]}#{digest}"


def _key(backend: Backend, parent: Path) -> str:
    return f"{backend.settings.prefix}:index:{session_id(parent)}"


def enter(backend: Backend, path: Path) -> Op[None]:
    """This comes before each write, so a transcript is never unlisted, whenever its writer dies."""
    yield from backend.link.send(("HSET", _key(backend, path[:-1]), _escaped(path[-1]), session_id(path)))


def children(backend: Backend, parent: Path) -> Op[list[Path]]:
    """Some may be gone: `look_up` says."""
    names = yield from backend.link.send(("HKEYS", _key(backend, parent)))
    return [(*parent, unquote(name.decode(), errors="surrogatepass")) for name in sorted(names)]


def look_up(backend: Backend, path: Path) -> Op[Snapshot | None]:
    """The transcript's state. One that was deleted or has expired is taken off its list."""
    handle = Handle(backend, session_id(path))
    if snapshot := (yield from read_snapshot(handle)):
        return snapshot
    yield from backend.link.send(("HDEL", _key(backend, path[:-1]), _escaped(path[-1])))
    if snapshot := (yield from read_snapshot(handle)):  # Its first write came in between.
        yield from enter(backend, path)
    elif len(path) == 2:
        for child in (yield from children(backend, path)):
            yield from look_up(backend, child)
    return snapshot
