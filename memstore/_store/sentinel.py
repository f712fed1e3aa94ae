"""Sentinel clients that do not go back to a primary which they know to have been replaced."""

import time
from typing import Any

import redis.asyncio.sentinel
import redis.sentinel

_REMEMBERED = 60  # Seconds. Sentinels that have been set up anew count from 0 again.


class _NewestOnly:
    """A Sentinel that has not yet heard of a failover names the old primary, under an older epoch."""

    _epoch, _seen_at = 0, 0.0

    def check_master_state(self, state: dict[str, Any], service_name: str) -> bool:
        epoch, now = int(state.get("config-epoch", 0)), time.monotonic()
        if epoch < self._epoch and now - self._seen_at < _REMEMBERED:
            return False
        self._epoch, self._seen_at = epoch, now
        return bool(super().check_master_state(state, service_name))  # type: ignore[misc]


class Sentinel(_NewestOnly, redis.sentinel.Sentinel):
    pass


class AsyncSentinel(_NewestOnly, redis.asyncio.sentinel.Sentinel):
    pass
