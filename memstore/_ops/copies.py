"""Forking a session."""

from memstore._checks import check_count
from memstore._errors import Conflict, InvalidArgument
from memstore._messages import decode
from memstore._ops.handle import Handle
from memstore._ops.log import Scan, read_page, read_raw_summaries
from memstore._ops.sessions import require
from memstore._ops.staging import Staging, read_notes
from memstore._policy import policy_from_state
from memstore._rows import decode_row
from memstore._store.effects import Op

_FORK_TRIES = 5


def fork(source: Handle, target: Handle, at: int | None) -> Op[None]:
    for _ in range(_FORK_TRIES):
        staging = Staging(target)
        try:
            if (yield from _copy(source, staging, at)):
                return
        except BaseException:
            yield from staging.discard()
            raise
        yield from staging.discard()
    raise Conflict(f"session {source.id!r} kept being rewound or redacted while it was copied; try again")


def _copy(source: Handle, staging: Staging, at: int | None) -> Op[bool]:
    """False if what was copied has been undone or erased meanwhile."""
    snapshot = yield from require(source)
    count = snapshot.number("count")
    at = count if at is None else check_count("at", at)
    if at > count:
        raise InvalidArgument(f"session {source.id!r} has {count} messages, so it cannot be forked at {at}")

    scan = Scan(source, 0, at)
    while page := (yield from scan.page()):
        for row in map(decode_row, page.raw):
            staging.note_row(row, page.run_at(row.seq) is not None)
        yield from staging.push("messages", page.raw)
    for start in range(0, snapshot.summaries, 100):
        raw = yield from read_raw_summaries(source, start, start + 99)
        yield from staging.push("summaries", [summary for summary in raw if decode(summary)["end"] <= at])
    pins, reminder = yield from read_notes(source)

    now = yield from read_page(source, 0, at, rows=False)
    if now is None or now.epoch != snapshot.state["epoch"]:
        return False
    if [[run.start, min(run.end, at)] for run in now.runs if run.start < at] != staging.runs:
        return False
    staging.state |= {name: snapshot.state[name] for name in ("scale", "overhead") if name in snapshot.state}
    yield from staging.install(
        source.policy or policy_from_state(snapshot.state), snapshot.state.get("origin"), pins, reminder
    )
    return True
