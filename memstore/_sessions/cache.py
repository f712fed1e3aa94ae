"""A store's in-process cache of sessions' contexts and search indexes, bounded in bytes."""

import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import Any

_COPIES = 4  # So that a few threads or tasks on one session each find one warm.
_LEAST_BYTES = 4096


class Cache:
    """A value is taken out while it is used, so no two operations ever share one."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._lock = threading.Lock()
        self.size = 0
        self._values: OrderedDict[Hashable, list[tuple[Any, int]]] = OrderedDict()

    def take(self, key: Hashable) -> Any:
        with self._lock:
            return self._remove(key) if key in self._values else None

    def peek(self, key: Hashable) -> Any:
        """What `take` would give, which another operation may take and change at any time."""
        with self._lock:
            return self._values[key][-1][0] if key in self._values else None

    def put(self, key: Hashable, value: Any, size: int) -> None:
        size += _LEAST_BYTES
        with self._lock:
            if size > self._limit or len(self._values.get(key, ())) >= _COPIES:
                return
            self._values.setdefault(key, []).append((value, size))
            self._values.move_to_end(key)
            self.size += size
            while self.size > self._limit:
                self._remove(next(iter(self._values)))

    def _remove(self, key: Hashable) -> Any:
        value, size = self._values[key].pop()
        if not self._values[key]:
            del self._values[key]
        self.size -= size
        return value
