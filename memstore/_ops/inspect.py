"""The store as an operator sees it. The cost of these does not grow with the number of sessions."""

from dataclasses import dataclass
from functools import partial

from memstore._errors import IncompatibleData
from memstore._ops.handle import Backend, Handle
from memstore._ops.inspect_queue import QueueState, WorkerProcess, processes, read_queue
from memstore._ops.limits import Pause, read_pauses
from memstore._ops.sessions import Snapshot, read_snapshot, session_ids
from memstore._policy import policy_from_state, threshold
from memstore._store.connect import queue_client
from memstore._store.drivers import Driver
from memstore._store.effects import Call, Op, Pager
from memstore._store.link import Link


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
    dispatching: bool
    """Whether any process enqueues jobs."""
    suspended: bool
    pauses: list[Pause]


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
        queue = yield Call(partial(_read_separate_queue, backend))
    elif backend.link.sharded:
        queue = QueueState()
    else:
        queue = yield from read_queue(backend.link, backend.settings.prefix)
    workers = processes(queue.workers, backend.settings.summary_timeout)
    return Overview(
        at=float(now),
        sessions=sessions,
        due=due,
        scheduled=marks - due,
        oldest_due=earliest[0].decode(errors="replace") if due else None,
        oldest_due_seconds=float(now) - float(earliest[1]) if due else 0,
        queued=queue.queued,
        workers=workers,
        dispatching=queue.dispatched or any(worker.alive and not worker.stock for worker in workers),
        suspended=queue.suspended,
        pauses=(yield from read_pauses(backend)),
    )


def _read_separate_queue(backend: Backend) -> QueueState:
    with queue_client(None, backend.settings) as client:
        return Driver(client).run(read_queue(Link(client, backend.settings), backend.settings.prefix))
