"""How a script's call is sealed on its way out, for a store that has keys.

Each call names the data key that it was sealed with, and `include/frame.lua` turns it away unless that is the
session's. A store that does not know the key yet offers a new one. It is taken if the session is new, and
else the answer has the right one, for a second try. So nothing is stored or changed under a wrong key.
"""

from typing import Any

from memstore._redis.stubs import ScriptCall
from memstore._storage.sealing import DataKey


def sealed(call: ScriptCall, key: DataKey, of_owner: bool) -> tuple[dict[str, Any], tuple[bytes, ...]]:
    """The arguments to lay over the call's own, and its payloads. An empty one has a meaning, and stays."""
    args = {name: key.digest(text) for name in call.contract.digests if (text := call.args.get(name))}
    payloads = call.payloads
    if split := call.split:
        payloads = tuple(key.seal(*split(value)[::-1]) if value else value for value in payloads)
    seals = bool(args or (split and payloads)) and 1 + of_owner
    return args | {"data_key": key.wrapped, "offer": not key.is_stored, "seals": seals}, payloads
