"""Waiting for something that may never happen."""

import contextlib
import time

from memstore import Unavailable

PATIENCE = 20  # Seconds to wait for a victim, or for another process to overtake it.


def soon(condition, seconds=PATIENCE):
    """The condition's first true value, or its last false one when time is up."""
    deadline, value = time.monotonic() + seconds, None
    while not value and time.monotonic() < deadline:
        time.sleep(0.05)
        with contextlib.suppress(Unavailable):
            value = condition()
    return value
