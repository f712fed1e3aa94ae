"""The table of Redis keys, and their names. `docs/keys.md` says what each holds."""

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
    "keys": Key("hash", proof="has_keys"),
    "agents": Key("hash", proof="has_agents"),
    "shutdowns": Key("stream"),
    "dead": Key("stream"),
    "bulk": Key("list"),
    "ops": Key("hash", lasts=False),
    "lock": Key("string", lasts=False),
    "turn": Key("string", lasts=False),
    "waiters": Key("zset", lasts=False),
    "waiting": Key("hash", lasts=False),
    "staging": Key("hash", lasts=False),
}
MAILBOX = Key("stream")
"""There is one, `mail:NAME`, for each name in `agents`."""

SHARED = ("sessions", "due", "limits")

# Braces would end or empty the Cluster hash tag, and let one id spell another's keys.
_ESCAPES = str.maketrans({"%": "%25", "{": "%7B", "}": "%7D"})


def shared_key(prefix: str, name: str) -> bytes:
    return f"{prefix}:{name}".encode()


@cache
def _endings(names: tuple[str, ...]) -> list[tuple[bool, bytes]]:
    return [(name not in SHARED, name.encode()) for name in names]


class Keys(dict[str, bytes]):
    """One session's keys by their last part, such as `keys["messages"]`, and the shared ones."""

    __slots__ = ("_base", "_prefix")

    def __init__(self, prefix: str, session_id: str) -> None:
        if "%" in session_id or "{" in session_id or "}" in session_id:
            session_id = session_id.translate(_ESCAPES)
        self._prefix, self._base = shared_key(prefix, ""), f"{prefix}:{{{session_id}}}:".encode()

    def __missing__(self, name: str) -> bytes:
        self[name] = self._prefix + name.encode() if name in SHARED else self.named(name)
        return self[name]

    def of(self, names: tuple[str, ...]) -> list[bytes]:
        """A script's keys."""
        base = self._base
        return [(base if is_own else self._prefix) + end for is_own, end in _endings(names)]

    def named(self, name: str) -> bytes:
        return self._base + name.encode()


def state_pattern(prefix: str) -> str:
    """For SCAN. A prefix holds no pattern characters."""
    return f"{prefix}:{{*}}:state"


def session_id_in(prefix: str, state_key: bytes) -> str | None:
    """The id whose `state` key this is, if it is one."""
    session_id = unquote(state_key[len(prefix) + 2 : -len("}:state")].decode(errors="replace"))
    return session_id if Keys(prefix, session_id)["state"] == state_key else None
