"""The store as an operator sees it. The cost of these does not grow with the number of sessions."""

from dataclasses import dataclass
from functools import partial

from memstore._admin.approvals import read_held
from memstore._admin.queue import QueueState, WorkerProcess, processes, read_queue
from memstore._errors import IncompatibleData
from memstore._policy import threshold
from memstore._redis import scripts
from memstore._redis.connection.clients import queue_client
from memstore._redis.drivers import Driver
from memstore._redis.effects import Call, Op, Pager
from memstore._redis.executor import Executor
from memstore._redis.scripts import Pause, Snapshot
from memstore._sessions.handle import Backend, Handle
from memstore._sessions.listing import session_ids
from memstore._sessions.status import turn_seconds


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
    turn_seconds: float | None = None
    """For how long its turn has been held, if it is and that is known."""
    pending: int = 0
    """How many calls wait for approval."""
    decided: int = 0
    """How many have been decided, and have no outcome in the log yet."""
    archived: int = 0
    encryption: str = "none"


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
    members = yield from backend.redis.send(("ZREVRANGE", backend.shared.keys["sessions"], 0, limit - 1))
    return [member.decode(errors="replace") for member in members]


def _state_word(snapshot: Snapshot) -> str:
    if snapshot.lock:
        return "compacting"
    if snapshot.verdict == "under":
        return "ok"
    return "failed" if snapshot.verdict == "cooldown" and snapshot.state.error_code else snapshot.verdict


def session_line(handle: Handle) -> Op[SessionLine | None]:
    try:
        if (snapshot := (yield from scripts.status(handle, keyless=True))) is None:
            return None
        policy = snapshot.state.policy()
        has_calls = "calls" in snapshot.state.features.split() and (
            handle.redis.keyring or not snapshot.state.data_key
        )
        held = (yield from read_held(handle)) if has_calls else []
    except IncompatibleData:  # One bad session must not hide the others.
        return SessionLine(id=handle.id, state="unreadable")
    updated = snapshot.state.updated
    return SessionLine(
        id=handle.id,
        state=_state_word(snapshot),
        messages=snapshot.state.count,
        summaries=snapshot.summaries,
        tokens=snapshot.size,
        compact_at_tokens=threshold(policy),
        context_tokens=policy.context_tokens,
        fill=snapshot.size / policy.context_tokens,
        updated_at=updated,
        idle_seconds=snapshot.now - updated,
        turn_seconds=turn_seconds(snapshot),
        pending=snapshot.state.pending,
        decided=sum(not call.waits for call in held),
        archived=snapshot.state.away,
        encryption=snapshot.state.encryption,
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
            if line := (yield from session_line(Handle(backend, session_id))):
                lines.append(line)
        left = None if left is None else left - len(lines)
        return lines

    return page


def overview(backend: Backend) -> Op[Overview]:
    backlog = yield from scripts.read_backlog(backend.shared)
    yield from scripts.list_sessions(backend.shared, limit=1)  # Checks its type.
    sessions = yield from backend.redis.send(("ZCARD", backend.shared.keys["sessions"]))
    if backend.settings.queue_url:
        queue = yield Call(partial(_read_separate_queue, backend))
    elif backend.redis.sharded:
        queue = QueueState()
    else:
        queue = yield from read_queue(backend.redis)
    workers = processes(queue.workers, backend.settings.summary_timeout)
    return Overview(
        at=backlog.now,
        sessions=sessions,
        due=backlog.due,
        scheduled=backlog.marked - backlog.due,
        oldest_due=backlog.oldest,
        oldest_due_seconds=backlog.oldest_seconds,
        queued=queue.queued,
        workers=workers,
        dispatching=queue.dispatched or any(worker.alive and not worker.stock for worker in workers),
        suspended=queue.suspended,
        pauses=sorted((yield from scripts.pause_read(backend.shared))),
    )


def _read_separate_queue(backend: Backend) -> QueueState:
    with queue_client(None, backend.settings) as client:
        return Driver(client).run(read_queue(Executor(client, backend.settings)))
