"""Moves rows to the archive and clears its litter, in one thread of every worker and dispatcher that has one.

It needs no queue: the sweep marks the sessions, and marks again any whose taker died.
"""

import logging
import time
from collections.abc import Callable

from memstore import Conflict, IncompatibleData, InvalidArgument, SessionNotFound, Unavailable
from memstore._internal import StoreAdmin
from memstore._logging import log
from memstore_workers._metrics import ArchiveMetrics

_AT_ONCE = 50
_BEAT_EVERY, _REST_AFTER_A_FAILURE, _COMPLAIN_EVERY = 60, 2, 60  # Seconds.


class Archiver:
    def __init__(self, admin: StoreAdmin, metrics: ArchiveMetrics, stopping: Callable[[], bool]) -> None:
        self._admin, self._metrics, self._stopping = admin, metrics, stopping
        self._beat_at = self._rests_until = self._quiet_until = 0.0

    def work(self) -> None:
        """Until nothing is marked or due."""
        if time.monotonic() < self._rests_until:
            return
        try:
            while self._round() and not self._stopping():
                pass
        except Unavailable:
            self._metrics.failures.inc()
            self._rests_until = time.monotonic() + _REST_AFTER_A_FAILURE
            raise

    def _round(self) -> bool:
        admin, metrics = self._admin, self._metrics
        metrics.litter.set(due := admin.due_litter())
        if due:
            metrics.removed.inc(admin.tidy_archive(self._stopping))
        if ids := admin.claim_archivable(_AT_ONCE):
            store_id = admin.check_in(making=True) or ""
            for session_id in ids:
                self._archive(session_id, store_id)
        if ids or time.monotonic() >= self._beat_at:
            admin.check_in(beating=True)
            self._beat_at = time.monotonic() + _BEAT_EVERY
        return bool(ids)

    def _archive(self, session_id: str, store_id: str) -> None:
        try:
            if moved := self._admin.archive(session_id, store_id, self._stopping):
                self._metrics.messages.inc(moved)
                log(logging.DEBUG, "archived", "archived", session=session_id, messages=moved)
        except (
            Conflict,
            IncompatibleData,
            InvalidArgument,
            SessionNotFound,
        ) as error:  # It must not stop the others.
            self._metrics.failures.inc()
            if time.monotonic() >= self._quiet_until:
                self._quiet_until = time.monotonic() + _COMPLAIN_EVERY
                log(
                    logging.WARNING,
                    "archiving_failed",
                    "cannot archive",
                    session=session_id,
                    reason=str(error),
                )
