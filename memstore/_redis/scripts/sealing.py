"""The stubs of `lua/sealing`."""

from collections.abc import Sequence
from typing import Literal

from memstore._redis.effects import Op
from memstore._redis.stubs import Split, Target, script


@script("sealing", confirmed=True)
def take_key(target: Target, /, *, of_owner: bool) -> Op[None]: ...
@script("sealing", confirmed=True)
def set_wrapping(
    target: Target, /, *, wrapped: str, sealed_at: tuple[int, int] | None
) -> Op[Literal["ok", "changed"]]: ...
@script("sealing")
def seal_values(
    target: Target,
    /,
    *values: bytes,
    name: str,
    type: str,
    places: Sequence[str],
    records: Sequence[tuple[str, str, str]],
    split: Split,
) -> Op[None]: ...
