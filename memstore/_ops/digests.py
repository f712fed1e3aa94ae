"""What an integration has worked out from a whole log, kept so that a listing need not read the log.

It lives in the session's state, so it is deleted and expires with the session.
"""

import json
from typing import Any

from memstore._ops.handle import Handle
from memstore._ops.sessions import Snapshot
from memstore._store.effects import Op


def _version(snapshot: Snapshot) -> list[str | None]:
    return [snapshot.state.get(name) for name in ("epoch", "undo", "count")]


def stored_digest(snapshot: Snapshot) -> Any:
    """None unless it is of the log as it is now."""
    version, digest = json.loads(snapshot.state.get("digest", "[null, null]"))
    return digest if version == _version(snapshot) else None


def store_digest(handle: Handle, snapshot: Snapshot, digest: Any) -> Op[None]:
    """`digest` is of the log as it was at `snapshot`."""
    encoded = json.dumps([_version(snapshot), digest]).encode()
    yield from handle.script("set_digest", {"epoch": snapshot.state["epoch"]}, encoded)


def erase_digest(handle: Handle) -> Op[None]:
    yield from handle.backend.link.send(("HDEL", handle.keys["state"], "digest"))
