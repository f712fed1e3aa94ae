"""Keys that another program has put where memstore keeps its own."""

import secrets

from memstore._admin.findings import Finding, Mendable, mendable
from memstore._redis.effects import Op
from memstore._redis.executor import Executor
from memstore._redis.keys import shared_key

_SHARED_TYPES = {"sessions": "zset", "due": "zset", "limits": "hash", "reindex": "zset"}


def misplaced(redis: Executor, key: bytes, said: str, session_id: str | None = None) -> Mendable:
    """Its new name is in the same slot of a Cluster, and under the prefix, so that the ACL allows it."""
    place = shared_key(redis.prefix, "misplaced:")

    def move() -> Op[object]:
        tagged = key if b"{" in key else b"{%b}" % key
        return redis.send(("RENAME", key, b"%b%b:%b" % (place, secrets.token_hex(4).encode(), tagged)))

    remedy = f"moves it aside, to a name that starts with {place.decode()}"
    return mendable("problem", "key-types", said, session_id, remedy, move)


def check_shared(redis: Executor) -> Op[list[Finding]]:
    """Workers rebuild what these keys should hold."""
    findings: list[Finding] = []
    for name, wanted in _SHARED_TYPES.items():
        key = shared_key(redis.prefix, name)
        found = yield from redis.send(("TYPE", key))
        found = found.decode() if isinstance(found, bytes) else found
        if found not in (wanted, "none"):
            said = f"the key {key.decode()} is a {found}, where memstore keeps a {wanted}"
            findings.append(misplaced(redis, key, said))
    return findings
