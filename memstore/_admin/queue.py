"""What RQ's keys say about memstore's queue and its workers."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from memstore._redis import scripts
from memstore._redis.effects import Op
from memstore._redis.executor import Bound, Executor
from memstore._redis.keys import shared_key

_SILENT_AFTER = 30  # Seconds. A thread of `memstore worker` reports about every ten.
_LONGEST_THREAD_LEASE = 150


class Listed(NamedTuple):
    """One of RQ's own workers, or one thread of `memstore worker`."""

    host: str
    pid: int
    state: str
    silent_seconds: float
    stock: bool
    scope: str
    """Which pauses it shares, if that is known."""
    trouble: str
    """Why its last job could not start."""


class QueueState(NamedTuple):
    queued: int = 0
    suspended: bool = False
    dispatched: bool = False
    """Whether a process has lately said that it enqueues jobs."""
    workers: tuple[Listed, ...] = ()


@dataclass(frozen=True, kw_only=True)
class WorkerProcess:
    host: str
    pid: int
    threads: int
    busy: int
    silent_seconds: float
    alive: bool
    stock: bool
    """Whether it is one of RQ's own workers, which needs a dispatcher."""
    trouble: str | None


def dispatcher_key(prefix: str) -> str:
    """It is on the queue's Redis, and under the prefix so that every ACL allows it."""
    return shared_key(prefix, "dispatcher").decode()


def read_queue(redis: Executor) -> Op[QueueState]:
    from rq import Queue
    from rq.suspension import WORKERS_SUSPENDED
    from rq.worker_registration import WORKERS_BY_QUEUE_KEY

    prefix = redis.prefix
    keys = {
        "queue": (Queue.redis_queue_namespace_prefix + prefix).encode(),
        "registry": (WORKERS_BY_QUEUE_KEY % prefix).encode(),
    }
    now, queued, suspended, dispatched, found = yield from scripts.inspect_queue(
        Bound(redis), suspended=WORKERS_SUSPENDED, dispatcher=dispatcher_key(prefix), keys=keys
    )
    workers = []
    for ttl_ms, host, pid, beat, state, address, kind, scope, trouble, only_fails in found:
        silent = max(0, now - datetime.fromisoformat(beat).timestamp())
        # The first release's threads do not name their kind, and nor does a stock worker before its first
        # job. Only the stock one knows its address, or is listed for minutes while idle.
        looks_stock = address != "unknown" or (
            state != "busy" and silent + ttl_ms / 1000 > _LONGEST_THREAD_LEASE
        )
        stock = kind == "stock" if kind else looks_stock
        if stock and only_fails and not kind:
            trouble = "its jobs fail before they reach memstore; it needs memstore, and `--serializer json`"
        workers.append(Listed(host, pid, state, silent, stock, scope, trouble))
    return QueueState(queued, suspended, dispatched, tuple(workers))


def processes(workers: tuple[Listed, ...], summary_timeout: float) -> list[WorkerProcess]:
    """RQ lists each thread as a worker, and keeps those of a killed process until they expire."""
    grouped: dict[tuple[str, int], list[Listed]] = defaultdict(list)
    for worker in workers:
        grouped[worker.host, worker.pid].append(worker)
    found = []
    for (host, pid), seen in sorted(grouped.items()):
        newest = min(seen, key=lambda worker: worker.silent_seconds)
        # The first release's threads do not report during a job, so all of them may be silent for longer.
        patience = _SILENT_AFTER + (summary_timeout if all(w.state == "busy" for w in seen) else 0)
        # An idle stock worker is silent for minutes, and RQ takes it for alive until its record expires.
        alive = newest.stock or newest.silent_seconds < patience
        # A container's process comes back under the same host and pid, beside its own dead threads.
        current = [w for w in seen if w.state == "busy" or w.silent_seconds < patience or not alive]
        current = [newest] if newest.stock else current
        found.append(
            WorkerProcess(
                host=host,
                pid=pid,
                threads=len(current),
                busy=sum(worker.state == "busy" for worker in current),
                silent_seconds=newest.silent_seconds,
                alive=alive,
                stock=newest.stock,
                trouble=newest.trouble or None,
            )
        )
    return found
