"""The stubs of `lua/turns`."""

from typing import Literal, NamedTuple

from memstore._redis.effects import Op
from memstore._redis.rows import split_row
from memstore._redis.scripts.log import Fence, NewEntries
from memstore._redis.stubs import Rider, Target, script
from memstore._redis.writers import Writer


class HeldTurn(NamedTuple):
    id: str
    generation: int
    first: int
    last: int
    is_reopened: bool
    has_calls: bool


class OpenCalls(NamedTuple):
    now: float
    folded: int
    carried: str
    records: dict[str, str]


class Busy(NamedTuple):
    holder: str
    ms_left: int


@script("turns", creates=True, confirmed=True, split=split_row, digests=("digest",))
def turn_begin(
    session: Target,
    /,
    *prompt: bytes,
    token: str,
    lease: str,
    ms: int,
    entries: NewEntries | None,
    key: str | None,
    digest: str | None,
    patience: int | None,
    writer: Writer | None,
    rider: Rider | None,
) -> Op[HeldTurn | Busy]: ...
@script("turns", once=True)
def turn_seal(
    session: Target, /, *, lease: str, entering: bool, writer: Writer | None
) -> Op[HeldTurn | Literal["lost"]]: ...
@script("turns", keyless=True)
def turn_end(session: Target, /, *, lease: str, token: str) -> Op[None]: ...
@script("turns", once=True, confirmed=True)
def turn_take_away(session: Target, /) -> Op[bool]: ...
@script("turns", once=True)
def interrupt(session: Target, /) -> Op[bool]: ...
@script("turns")
def turn_check(session: Target, /, *, turn: Fence, patient: bool) -> Op[bool]: ...
@script("turns")
def live_write(
    session: Target, /, *pieces: bytes, turn: Fence, reply: str, before: int, patient: bool
) -> Op[Literal["ok", "gone"]]: ...
@script("turns")
def read_calls(session: Target, /) -> Op[OpenCalls]: ...
@script("turns", once=True, confirmed=True)
def call_decide(session: Target, reason: bytes, /, *, call: str, stage: str) -> Op[bool | None]: ...
@script("turns", once=True, confirmed=True, split=split_row)
def call_start(
    session: Target, row: bytes, /, *, call: str, stamp: str, turn: Fence
) -> Op[Literal["ok", "changed", "gone"]]: ...
