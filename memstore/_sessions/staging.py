"""Staging data in Redis a little at a time, for a write that is too large for one script."""

import contextlib
import secrets
from collections.abc import Callable, Iterable
from typing import TypeVar

from memstore._errors import MemStoreError
from memstore._redis import scripts
from memstore._redis.effects import Op
from memstore._redis.loader import STEP_BYTES, STEP_ITEMS
from memstore._redis.rows import split_row, split_summary
from memstore._redis.stubs import Split, headless
from memstore._sessions.handle import Handle

T = TypeVar("T")


def _split_body(value: bytes) -> tuple[bytes, bytes]:
    at = value.index(b" ") + 1
    return value[:at], value[at:]


_SPLITS: dict[str, Split] = {
    "rows": split_row,
    "messages": split_row,
    "summaries": split_summary,
    "bodies": _split_body,
}


class StagedList:
    """A list in a session's slot, which expires unless a script takes it over."""

    def __init__(self, handle: Handle, name: str) -> None:
        self._handle, self._split = handle, _SPLITS.get(name, headless)
        self.name, self.length = f"staging:{secrets.token_hex(8)}:{name}", 0

    def describe(self) -> scripts.Staged:
        return {"list": self.name, "length": self.length}

    def extend(self, values: Iterable[bytes]) -> Op[None]:
        step: list[bytes] = []
        size = 0
        for value in values:
            if step and (size + len(value) > STEP_BYTES or len(step) == STEP_ITEMS):
                yield from self._push(step)
                step, size = [], 0
            step.append(value)
            size += len(value)
        if step:
            yield from self._push(step)

    def fill(self, value: bytes, length: int) -> Op[None]:
        while self.length < length:
            yield from self._push([value], min(length - self.length, max(1, STEP_BYTES // len(value))))

    def _push(self, values: list[bytes], times: int = 1) -> Op[None]:
        yield from scripts.stage(
            self._handle, *values, list=self.name, offset=self.length, times=times, split=self._split
        )
        self.length += len(values) * times

    def discard(self) -> Op[None]:
        with contextlib.suppress(MemStoreError):  # It expires anyway.
            yield from self._handle.redis.send(("UNLINK", self._handle.keys.named(self.name)))
            yield from self._handle.redis.send(("HDEL", self._handle.keys["staging"], self.name))


def with_staging(handle: Handle, name: str, write: Callable[[StagedList], Op[T]]) -> Op[T]:
    """Give `write` a list, and remove what is left of it afterwards."""
    staged = StagedList(handle, name)
    try:
        return (yield from write(staged))
    finally:
        yield from staged.discard()
