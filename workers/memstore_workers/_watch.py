"""What a worker sees of the store: the backlog, the pauses, and whether Redis is fit to hold the data."""

import logging
import time

from memstore._admin.findings import Finding
from memstore._internal import StoreAdmin
from memstore._logging import log
from memstore._redis.scripts import Backlog, Pause

_BACKLOG_EVERY = 1  # Seconds.
_CHECK_EVERY = 30


class Watch:
    """Each method asks Redis only if its last answer has grown old, and raises if Redis cannot be used."""

    def __init__(self, admin: StoreAdmin) -> None:
        self._admin = admin
        self.backlog: Backlog | None = None
        self.findings: list[Finding] = []
        self.pauses: dict[str, Pause] = {}
        self.suspended = False
        self._backlog_at = self._check_at = 0.0

    def read_backlog(self) -> None:
        if time.monotonic() < self._backlog_at:
            return
        try:
            self.backlog = self._admin.backlog()
        except Exception:
            self.backlog = None
            raise
        self._backlog_at = time.monotonic() + _BACKLOG_EVERY

    def check_redis(self) -> None:
        """Each trouble is logged when it is first seen, or changes its level."""
        if time.monotonic() < self._check_at:
            return
        self._check_at = time.monotonic() + _CHECK_EVERY
        known = {(finding.check, finding.level) for finding in self.findings}
        # CONFIG GET can show the server's passwords, so a worker's user should not have it.
        self.findings = self._admin.check_server(config=False)
        for finding in self.findings:
            if finding.level != "ok" and (finding.check, finding.level) not in known:
                level = logging.ERROR if finding.level == "problem" else logging.WARNING
                fields = {"check": finding.check, "found": finding.message, "fix": finding.fix}
                log(level, "redis_check", "Redis needs attention", **fields)
