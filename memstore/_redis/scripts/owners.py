"""The stubs of `lua/owners`."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from memstore._redis.effects import Op
from memstore._redis.stubs import Target, script


class OwnersHash(NamedTuple):
    pins_revision: str
    fields: dict[str, str]


class FileSize(NamedTuple):
    path: str
    size: int


class Files(NamedTuple):
    tree: str
    text: list[bytes]
    seal: str
    sizes: list[FileSize]


@script("owners", confirmed=True)
def owner_news(owner: Target, /, *, session: str, news: str, patient: bool) -> Op[None]: ...
@script("owners")
def owner_page(owner: Target, /, *, score: str, limit: int) -> Op[list[str]]: ...
@script("owners")
def owner_forget(owner: Target, /, *, entries: Sequence[tuple[str, str]], for_good: bool) -> Op[None]: ...
@script("owners", once=True, confirmed=True)
def owner_pin(owner: Target, /, *text: bytes, name: str, limit: int) -> Op[bool | Literal["full"]]: ...
@script("owners")
def owner_read(
    owner: Target, /, *, name: str, unless: str | None = None, keyless: bool = False
) -> Op[OwnersHash]: ...
@script("owners", split=None)
def owner_group(owner: Target, member: bytes, /, *, group: str, session: str | None) -> Op[None]: ...
@script("owners", confirmed=True, keyless=True)
def owner_erase(owner: Target, /) -> Op[Literal["ok", "more"]]: ...
@script("owners")
def memory_read(owner: Target, /, *, path: str, listing: bool) -> Op[Files]: ...
@script("owners", once=True, confirmed=True)
def memory_change(
    owner: Target,
    /,
    *text: bytes,
    limit: int,
    path: str | None = None,
    seal: str | None = None,
    tree: str | None = None,
    moves: Sequence[Sequence[str]] | None = None,
) -> Op[Literal["ok", "changed", "full"]]: ...
