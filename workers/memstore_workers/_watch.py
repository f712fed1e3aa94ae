"""What a worker sees of the whole store: the backlog, and whether Redis is fit to hold the data."""

import logging
import time
from typing import NamedTuple

from memstore import MemStore
from memstore._logs import log
from memstore._ops.handle import Backend
from memstore._ops.inspect_findings import Finding
from memstore._ops.inspect_server import check_server
from memstore._store.effects import Op

_BACKLOG_EVERY = 1  # Seconds.
_CHECK_EVERY = 30


class Backlog(NamedTuple):
    sessions: int
    age_seconds: float


def _read_backlog(backend: Backend) -> Op[Backlog]:
    send, due = backend.link.send, backend.shared_keys["due"]
    seconds, microseconds = yield from send(("TIME",))
    now = int(seconds) + int(microseconds) / 1e6
    count = yield from send(("ZCOUNT", due, "-inf", now))
    oldest = (yield from send(("ZRANGE", due, 0, 0))) if count else []
    since = (yield from send(("ZSCORE", due, oldest[0]))) if oldest else None
    return Backlog(count, 0 if since is None else max(0, now - float(since)))


def _without_config(op: Op[list[Finding]]) -> Op[list[Finding]]:
    """CONFIG GET can show the server's passwords, so a worker's user should not have it."""
    try:
        effect = next(op)
        while True:
            try:
                answer = {} if isinstance(effect, tuple) and effect[0] == "CONFIG GET" else (yield effect)
            except Exception as error:
                effect = op.throw(error)
            else:
                effect = op.send(answer)
    except StopIteration as done:
        return list(done.value)


class Watch:
    def __init__(self, store: MemStore) -> None:
        self._store = store
        self.backlog: Backlog | None = None
        self.findings: list[Finding] = []
        self._backlog_at = self._check_at = 0.0

    def look(self) -> None:
        """Read again whatever has grown old. Raises if Redis cannot be used."""
        run, backend, now = self._store._driver.run, self._store._backend, time.monotonic()
        try:
            if now >= self._check_at:
                self._take_in(run(_without_config(check_server(backend))))
                self._check_at = now + _CHECK_EVERY
            if now >= self._backlog_at:
                self.backlog, self._backlog_at = run(_read_backlog(backend)), now + _BACKLOG_EVERY
        except Exception:
            self.backlog = None
            raise

    def _take_in(self, findings: list[Finding]) -> None:
        """Each trouble is logged when it is first seen, or changes its level."""
        known = {(finding.check, finding.level) for finding in self.findings}
        self.findings = findings
        for finding in findings:
            if finding.level != "ok" and (finding.check, finding.level) not in known:
                level = logging.ERROR if finding.level == "problem" else logging.WARNING
                fields = {"check": finding.check, "found": finding.message, "fix": finding.fix}
                log(level, "redis_check", "Redis needs attention", **fields)
