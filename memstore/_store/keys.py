"""The names of the Redis keys. `docs/keys.md` says what each holds."""

from urllib.parse import unquote

FORMAT = 1
SHARED = ("sessions", "due")

# Braces would end or empty the Cluster hash tag, and let one id spell another's keys.
_ESCAPES = str.maketrans({"%": "%25", "{": "%7B", "}": "%7D"})


def shared_key(prefix: str, name: str) -> bytes:
    return f"{prefix}:{name}".encode()


class Keys(dict[str, bytes]):
    """One session's keys by their last part, such as `keys["messages"]`, and the shared ones."""

    __slots__ = ("_base", "_prefix")

    def __init__(self, prefix: str, session_id: str) -> None:
        self._prefix = prefix
        self._base = f"{prefix}:{{{session_id.translate(_ESCAPES)}}}:"

    def __missing__(self, name: str) -> bytes:
        self[name] = shared_key(self._prefix, name) if name in SHARED else self.named(name)
        return self[name]

    def named(self, name: str) -> bytes:
        return (self._base + name).encode()

    def mailbox(self, agent: str) -> bytes:
        return self.named(f"mail:{agent}")


def state_pattern(prefix: str) -> str:
    """For SCAN. A prefix holds no pattern characters."""
    return f"{prefix}:{{*}}:state"


def session_id_in(prefix: str, state_key: bytes) -> str | None:
    """The id whose `state` key this is, if it is one."""
    session_id = unquote(state_key[len(prefix) + 2 : -len("}:state")].decode(errors="replace"))
    return session_id if Keys(prefix, session_id)["state"] == state_key else None
