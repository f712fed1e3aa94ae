"""The store as an operator sees it. The cost of these does not grow with the number of sessions."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any

from memstore._errors import IncompatibleData
from memstore._ops.handle import Backend, Handle
from memstore._ops.sessions import Snapshot, read_snapshot, session_ids
from memstore._policy import policy_from_state, threshold
from memstore._store.connect import queue_client
from memstore._store.drivers import Driver
from memstore._store.effects import Call, Op, Pager
from memstore._store.link import Link

_SILENT_AFTER = 30  # Seconds. An idle thread reports about every ten.


@dataclass(frozen=True, kw_only=True)
class SessionLine:
    id: str
    state: str
    """A word for what compaction is doing, or waiting for."""
    messages: int = 0
    summaries: int = 0
    tokens: int = 0
    compact_at_tokens: int = 0
    context_tokens: int = 0
    fill: float = 0
    """Above 1, contexts leave messages out until compaction catches up."""
    updated_at: float | None = None
    idle_seconds: float | None = None


@dataclass(frozen=True, kw_only=True)
class WorkerProcess:
    host: str
    pid: int
    threads: int
    busy: int
    silent_seconds: float
    alive: bool


@dataclass(frozen=True, kw_only=True)
class Overview:
    at: float
    sessions: int
    due: int
    scheduled: int
    """Sessions that will be looked at later: after a cooldown, a turn, or a job that has them now."""
    oldest_due: str | None
    oldest_due_seconds: float
    queued: int
    workers: list[WorkerProcess]


def recent_ids(backend: Backend, limit: int) -> Op[list[str]]:
    """Straight from the index, so some may have expired."""
    members = yield from backend.link.send(("ZREVRANGE", backend.shared_keys["sessions"], 0, limit - 1))
    return [member.decode(errors="replace") for member in members]


def _state_word(snapshot: Snapshot) -> str:
    if snapshot.lock_holder:
        return "compacting"
    if snapshot.verdict == "under":
        return "ok"
    return "failed" if snapshot.verdict == "cooldown" and "error_code" in snapshot.state else snapshot.verdict


def _line(handle: Handle) -> Op[SessionLine | None]:
    try:
        if (snapshot := (yield from read_snapshot(handle))) is None:
            return None
        policy = policy_from_state(snapshot.state)
    except IncompatibleData:  # One bad session must not hide the others.
        return SessionLine(id=handle.id, state="unreadable")
    updated = float(snapshot.state["updated"])
    return SessionLine(
        id=handle.id,
        state=_state_word(snapshot),
        messages=snapshot.number("count"),
        summaries=snapshot.summaries,
        tokens=snapshot.size,
        compact_at_tokens=threshold(policy),
        context_tokens=policy.context_tokens,
        fill=snapshot.size / policy.context_tokens,
        updated_at=updated,
        idle_seconds=snapshot.now - updated,
    )


def session_lines(backend: Backend, limit: int | None) -> Pager[SessionLine]:
    """Newest first, up to `limit`."""
    id_page = session_ids(backend, min(limit or 100, 100))
    left = limit

    def page() -> Op[list[SessionLine] | None]:
        nonlocal left
        if left == 0 or (ids := (yield from id_page())) is None:
            return None
        lines = []
        for session_id in ids[:left]:
            if line := (yield from _line(Handle(backend, session_id))):
                lines.append(line)
        left = None if left is None else left - len(lines)
        return lines

    return page


def sizes_at(handle: Handle, times: list[float]) -> Op[list[int]]:
    """The session's size at each of the rising `times`."""
    _, sizes = yield from handle.script("inspect_sizes", {"times": times[::-1]})
    return list(sizes[::-1])


def overview(backend: Backend) -> Op[Overview]:
    _, now, marks, due, earliest = yield from backend.link.script(
        "inspect_backlog", backend.shared_keys, "", {}
    )
    yield from backend.link.script("list_sessions", backend.shared_keys, "", {"limit": 1})  # Checks its type.
    sessions = yield from backend.link.send(("ZCARD", backend.shared_keys["sessions"]))
    if backend.settings.queue_url:
        _, queued, threads = yield Call(partial(_read_separate_queue, backend))
    elif backend.link.on_cluster:
        queued, threads = 0, []
    else:
        _, queued, threads = yield from _read_queue(backend.link, backend.settings.prefix)
    return Overview(
        at=float(now),
        sessions=sessions,
        due=due,
        scheduled=marks - due,
        oldest_due=earliest[0].decode(errors="replace") if due else None,
        oldest_due_seconds=float(now) - float(earliest[1]) if due else 0,
        queued=queued,
        workers=_processes(threads, float(now), backend.settings.summary_timeout),
    )


def _read_queue(link: Link, prefix: str) -> Op[list[Any]]:
    from rq import Queue
    from rq.worker_registration import WORKERS_BY_QUEUE_KEY

    keys = {
        "queue": (Queue.redis_queue_namespace_prefix + prefix).encode(),
        "registry": (WORKERS_BY_QUEUE_KEY % prefix).encode(),
    }
    return link.script("inspect_queue", keys, "", {})


def _read_separate_queue(backend: Backend) -> list[Any]:
    with queue_client(None, backend.settings) as client:
        return Driver(client).run(_read_queue(Link(client, backend.settings), backend.settings.prefix))


def _processes(threads: list[list[bytes]], now: float, summary_timeout: float) -> list[WorkerProcess]:
    """RQ lists each thread as a worker, and keeps those of a killed process until they expire."""
    grouped: dict[tuple[str, int], list[tuple[bool, float]]] = defaultdict(list)
    for host, pid, state, heartbeat in threads:
        silent = max(0, now - datetime.fromisoformat(heartbeat.decode()).timestamp())
        grouped[host.decode(errors="replace"), int(pid)].append((state == b"busy", silent))
    processes = []
    for (name, number), seen in sorted(grouped.items()):
        # A thread does not report during a job, so a process with every thread busy may be silent for longer.
        patience = _SILENT_AFTER + (summary_timeout if all(busy for busy, _ in seen) else 0)
        silent = min(silent for _, silent in seen)
        alive = silent < patience
        # A container's process comes back under the same host and pid, beside its own dead threads.
        current = [busy for busy, quiet in seen if busy or quiet < patience or not alive]
        processes.append(
            WorkerProcess(
                host=name,
                pid=number,
                threads=len(current),
                busy=sum(current),
                silent_seconds=silent,
                alive=alive,
            )
        )
    return processes
