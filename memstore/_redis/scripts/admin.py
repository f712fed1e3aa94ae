"""The stubs of `lua/admin`."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from memstore._redis.effects import Op
from memstore._redis.stubs import Target, script


class StoredKey(NamedTuple):
    name: str
    wanted: str
    found: str
    ttl_ms: int
    length: int


class Inspection(NamedTuple):
    state: dict[str, str]
    keys: list[StoredKey]
    needs_mark: bool
    refusal: list[str]


class RegisteredWorker(NamedTuple):
    ttl_ms: int
    host: str
    pid: int
    heartbeat: str
    state: str
    address: str
    kind: str
    scope: str
    trouble: str
    only_fails: bool


class StoredQueue(NamedTuple):
    now: float
    queued: int
    suspended: bool
    dispatched: bool
    workers: list[RegisteredWorker]


@script("admin", keyless=True)
def inspect_keys(session: Target, /) -> Op[Inspection]: ...
@script("admin", keyless=True)
def inspect_sizes(session: Target, /, *, times: Sequence[float]) -> Op[list[int]]: ...
@script("admin")
def inspect_queue(
    shared: Target, /, *, suspended: str, dispatcher: str, keys: Mapping[str, bytes]
) -> Op[StoredQueue]: ...
