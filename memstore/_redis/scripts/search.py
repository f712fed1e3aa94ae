"""The stubs of `lua/search`."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from memstore._redis.effects import Op
from memstore._redis.stubs import Target, script


class Unindexed(NamedTuple):
    session: str
    mark: str
    coverage: bytes


class SomePostings(NamedTuple):
    segment: int
    stored: bytes


class StoredTerm(NamedTuple):
    frequency: int
    parts: list[SomePostings]


class StoredIndex(NamedTuple):
    manifest: bytes
    sessions: list[Unindexed]
    terms: list[StoredTerm]


class Located(NamedTuple):
    session: str
    seq: int
    before: int
    after: int


@script("search", split=None)
def index_read(
    scope: Target,
    /,
    *,
    session: str | None,
    terms: Sequence[str],
    hashes: Sequence[int],
    most: int,
    newest: int,
    voiding: bool,
) -> Op[StoredIndex]: ...
@script("search", split=None)
def index_locate(
    scope: Target, /, *, messages: Sequence[tuple[str, int]]
) -> Op[list[Located] | Literal["changed"]]: ...
@script("search", split=None)
def index_holders(scope: Target, /, *, segments: Sequence[str], needles: Sequence[str]) -> Op[list[str]]: ...
@script("search")
def index_lock(scope: Target, /, *, holder: str, ms: int) -> Op[Literal["ok", "busy"]]: ...
@script("search", confirmed=True, split=None)
def index_commit(
    scope: Target,
    /,
    *fields: bytes,
    version: str,
    holder: str | None,
    created: str | None,
    emptied: bool,
    removed: Sequence[str],
    done: Sequence[tuple[str, str]],
) -> Op[Literal["ok", "changed"]]: ...
@script("search")
def claim_reindex(shared: Target, /, *, limit: int) -> Op[list[str]]: ...
@script("search", split=None, digests=("name",))
def keep_recalled(session: Target, /, *passages: bytes, name: str) -> Op[bytes]: ...
