"""The table of Redis keys, and their names. `docs/keys.md` says what each holds."""

import re
from functools import cache
from typing import Literal, NamedTuple
from urllib.parse import unquote


class Key(NamedTuple):
    """One kind of key of a session. Expiry, `delete`, `fork` and `doctor` all go by these."""

    type: Literal["hash", "list", "stream", "string", "zset"]
    lasts: bool = True
    """Whether it expires with the session. If not, it has a shorter expiry of its own."""
    forked: bool = False
    """Whether a fork has it too. A hash or a string is copied whole, and is called a note."""
    proof: str | None = None
    """A field of the state that is above 0 once the key has been made, so that its loss is noticed."""


SESSION_KEYS = {
    "state": Key("hash"),
    "messages": Key("list", forked=True),
    "summaries": Key("list", forked=True, proof="folded_tokens"),
    "retractions": Key("zset", forked=True, proof="retracted_tokens"),
    "pins": Key("hash", forked=True),
    "reminder": Key("string", forked=True),
    "about": Key("hash", forked=True),
    "keys": Key("hash", proof="has_keys"),
    "agents": Key("hash", proof="has_agents"),
    "shutdowns": Key("stream"),
    "dead": Key("stream"),
    "bulk": Key("list"),
    "calls": Key("hash", proof="pending"),
    "objects": Key("list", proof="archived"),
    "patches": Key("hash"),
    "search": Key("hash"),
    "indexing": Key("string", lasts=False),
    "recalled": Key("hash", lasts=False),
    "live": Key("list", lasts=False),
    "watched": Key("string", lasts=False),
    "ops": Key("hash", lasts=False),
    "lock": Key("string", lasts=False),
    "turn": Key("string", lasts=False),
    "waiters": Key("zset", lasts=False),
    "waiting": Key("hash", lasts=False),
    "staging": Key("hash", lasts=False),
}
MAILBOX = Key("stream")
"""There is one, `mail:NAME`, for each name in `agents`."""

SHARED = ("sessions", "due", "limits", "reindex", "archive", "archivable", "litter")

# Braces would end or empty the Cluster hash tag, and let one name spell another's keys.
_ESCAPES = {code: f"%{code:02X}" for code in (*b"%{}\x7f", *range(32))}
_NEEDS_ESCAPES = re.compile("[%{}\x00-\x1f\x7f]").search


def escaped(name: str) -> str:
    """An id or an owner's name as it is spelt in keys. `unquote` gives it back."""
    return name.translate(_ESCAPES) if _NEEDS_ESCAPES(name) else name


def shared_key(prefix: str, name: str) -> bytes:
    return f"{prefix}:{name}".encode()


@cache
def _endings(prefix: bytes, names: tuple[str, ...]) -> tuple[list[bytes], list[bytes]]:
    """A script has the shared keys last."""
    own = [name.encode() for name in names if name not in SHARED]
    return own, [prefix + name.encode() for name in names[len(own) :]]


class Keys(dict[str, bytes]):
    """One session's keys by their last part, such as `keys["messages"]`, and the shared ones."""

    __slots__ = ("_base", "_prefix")

    def __init__(self, prefix: str, session_id: str) -> None:
        self._prefix, self._base = f"{prefix}:".encode(), f"{prefix}:{{{escaped(session_id)}}}:".encode()

    def __missing__(self, name: str) -> bytes:
        self[name] = self._prefix + name.encode() if name in SHARED else self.named(name)
        return self[name]

    def of(self, names: tuple[str, ...]) -> list[bytes]:
        """A script's keys."""
        own, shared = _endings(self._prefix, names)
        return [*map(self._base.__add__, own), *shared]

    def named(self, name: str) -> bytes:
        return self._base + name.encode()


class OwnerKeys(Keys):
    """One owner's keys by their last part. `owner_erase.lua` must know each."""

    __slots__ = ()

    def __init__(self, prefix: str, escaped_name: str) -> None:
        self._base = f"{prefix}:owner:{{{escaped_name}}}:".encode()

    def __missing__(self, name: str) -> bytes:
        return self.named(name)

    def of(self, names: tuple[str, ...]) -> list[bytes]:
        return list(map(self.named, names))


def state_pattern(prefix: str) -> str:
    """For SCAN. A prefix holds no pattern characters."""
    return f"{prefix}:{{*}}:state"


def sweep_pattern(prefix: str) -> str:
    """It matches every session's state, every owner's list and every search index, among a few others."""
    return f"{prefix}:*}}:s[te][as]*"


def owner_in(prefix: str, key: bytes, name: str = "sessions") -> str | None:
    """The escaped name of the owner whose key `name` this is, if it is one."""
    found = re.fullmatch(rf"{re.escape(prefix)}:owner:\{{([^{{}}]+)\}}:{name}", key.decode(errors="replace"))
    return found and found[1]


def session_id_in(prefix: str, key: bytes, name: str = "state") -> str | None:
    """The id whose key `name` this is, if it is one."""
    session_id = unquote(key[len(prefix) + 2 : -len(f"}}:{name}")].decode(errors="replace"))
    return session_id if Keys(prefix, session_id)[name] == key else None
