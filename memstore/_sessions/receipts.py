"""Works out which context a reply answers, when the caller does not say."""

import asyncio
import threading

from memstore._values import Receipt

UNKNOWN = "unknown"
"""A fingerprint that matches no request, so the reply's thinking is never sent."""
_MOST_OWNERS = 256


def _owner() -> int:
    loop = asyncio._get_running_loop()  # Its public twin raises outside a loop, which is slow.
    return id(asyncio.current_task(loop)) if loop else threading.get_ident()


def _either(first: Receipt, second: Receipt) -> Receipt:
    """What can be said of a reply to one of two contexts."""
    if first.fingerprint == second.fingerprint:
        return second
    as_stored = first.as_stored and second.as_stored
    return second._replace(
        fingerprint="" if as_stored else UNKNOWN,
        as_stored=as_stored,
        estimate=0,
        last_seq=None,
        turn_thinks=None,
        gauge=None,
    )


class Receipts:
    """The contexts built since the last reply, by thread or task, as several may share a handle."""

    def __init__(self) -> None:
        self._built: dict[int, Receipt] = {}

    def add(self, receipt: Receipt) -> None:
        owner = _owner()
        earlier = self._built.pop(owner, None)
        self._built[owner] = _either(earlier, receipt) if earlier else receipt
        if len(self._built) > _MOST_OWNERS:
            self._built.pop(list(self._built)[0], None)  # noqa: RUF015 - other threads may change it.

    def answered(self) -> Receipt | None:
        """The context that a reply from this thread or task would answer."""
        if own := self._built.get(_owner()):
            return own
        found = None
        for receipt in list(self._built.values()):
            found = _either(found, receipt) if found else receipt
        return found

    def clear(self) -> None:
        if self._built.pop(_owner(), None) is None:
            self._built.clear()
