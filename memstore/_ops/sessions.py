"""Whole sessions: finding them, their figures, their notes, and erasing them."""

from typing import Any, NamedTuple

from memstore._checks import check_name
from memstore._errors import InvalidArgument, SessionNotFound
from memstore._messages import to_json
from memstore._ops.handle import Backend, Handle, holder_label
from memstore._ops.log import read_summaries
from memstore._policy import policy_from_state, threshold
from memstore._store.effects import Op, Pager
from memstore._store.keys import Keys
from memstore._values import Failure, Status, Summary

_PAGE = 100
MAX_PINS = 256

VERDICTS = {
    "disabled": "compaction is turned off by the policy",
    "subagent": "the policy excludes subagents' sessions",
    "under": "it is below the threshold",
    "stuck": "it is still above the threshold, but all that is left is too recent to summarise",
    "dry_run": "it would be compacted, but the policy asks for a dry run",
    "cooldown": "it is in its cooldown",
    "turn": "it is waiting for the open turn to end",
    "grace": "it is waiting to have been idle for idle_grace",
    "due": "it is due, and waiting for a worker (`memstore worker` starts one)",
}
_COOLDOWNS = {
    "quiet": "the last compaction",
    "failure": "a failure",
    "backoff": "the summariser asked for a pause",
    "stuck": "it could not be brought under the threshold",
    "dry_run": "a dry run",
}


def as_dict(flat: list[bytes]) -> dict[str, str]:
    return {
        flat[i].decode(errors="replace"): flat[i + 1].decode(errors="replace") for i in range(0, len(flat), 2)
    }


class Snapshot(NamedTuple):
    """A session's `state` hash, and what was worked out with it."""

    state: dict[str, str]
    now: float
    size: int
    verdict: str
    summaries: int
    lock_holder: str | None
    turn_holder: str | None

    def number(self, field: str) -> int:
        return int(self.state.get(field, 0))


def read_snapshot(handle: Handle) -> Op[Snapshot | None]:
    answer = yield from handle.script("status", {})
    if answer[0] == b"absent":
        return None
    _, state, now, size, verdict, summaries, lock, turn = answer
    return Snapshot(
        as_dict(state), float(now), size, verdict.decode(), summaries, *map(holder_label, (lock, turn))
    )


def require(handle: Handle) -> Op[Snapshot]:
    snapshot = yield from read_snapshot(handle)
    if snapshot is None:
        raise handle.not_found()
    return snapshot


def summaries(handle: Handle) -> Op[list[Summary]]:
    snapshot = yield from read_snapshot(handle)
    found: list[Summary] = []
    for start in range(0, snapshot.summaries if snapshot else 0, _PAGE):
        found += yield from read_summaries(handle, start, start + _PAGE - 1)
    return found


def status(handle: Handle) -> Op[Status]:
    snapshot = yield from read_snapshot(handle)
    if snapshot is None:
        policy = handle.policy or handle.backend.default_policy
        return Status(id=handle.id, exists=False, policy=policy, reason="not compacting: nothing is stored")
    state, number = snapshot.state, snapshot.number
    policy = policy_from_state(state)
    cooldown_left = max(0.0, float(state.get("cooldown_until", 0)) - snapshot.now)
    reason = VERDICTS[snapshot.verdict]
    if snapshot.verdict == "under":
        reason += f" ({snapshot.size:,} of {threshold(policy):,} tokens)"
    elif snapshot.verdict == "cooldown":
        reason += (
            f" for {cooldown_left:.0f} s more, after {_COOLDOWNS.get(state['cooldown_kind'], 'a pause')}"
        )
    code: Any = state.get("error_code")
    counters = (
        "attempts",
        "compacted",
        "retries",
        "failures",
        "summary_input_tokens",
        "summary_output_tokens",
    )
    figures: dict[str, Any] = {name: number(name) for name in counters}
    return Status(
        id=handle.id,
        exists=True,
        policy=policy,
        reason=f"compacting now, in {snapshot.lock_holder}"
        if snapshot.lock_holder
        else f"not compacting: {reason}",
        origin=state.get("origin"),
        created_at=float(state["created"]),
        updated_at=float(state["updated"]),
        messages=number("count"),
        summarized=number("folded"),
        summaries=snapshot.summaries,
        tokens=snapshot.size,
        total_tokens=number("tokens"),
        scale=float(state.get("scale", 1)),
        cooldown_left=cooldown_left,
        lock_holder=snapshot.lock_holder,
        turn_holder=snapshot.turn_holder,
        last_error=code and Failure(code, state.get("error", "")),
        **figures,
    )


def session_ids(backend: Backend, length: int = _PAGE) -> Pager[str]:
    """Newest first. The index is only a hint, so ids whose sessions have expired are passed over.

    A session that is written to jumps to the top, past a reader on its way down. So a second pass goes
    up, which nothing can jump past, and gives those that were missed and are not new.
    """
    cursor: dict[str, Any] = {"limit": length}
    seen: set[str] = set()
    top, is_done = 0.0, False

    def page() -> Op[list[str] | None]:
        nonlocal cursor, top, is_done
        if is_done:
            return None
        _, flat = yield from backend.link.script("list_sessions", backend.shared_keys, "", cursor)
        is_last, is_rising = len(flat) < 2 * cursor["limit"], "rising" in cursor
        is_done = is_last and (is_rising or "score" not in cursor)  # One page is one moment.
        top = top or float(flat[1] if flat else 0)
        if is_last:
            cursor = {"limit": 10 * _PAGE, "rising": True}
        else:
            cursor.update(member=flat[-2].decode(), score=flat[-1].decode())
        seen.update(ids := [id for member in flat[::2] if (id := member.decode()) not in seen])

        reads = [("HGET", Keys(backend.settings.prefix, id)["state"], "created") for id in ids]
        times = yield from backend.link.send_each(reads if is_rising else [("EXISTS", r[1]) for r in reads])
        found = []
        for id, created in zip(ids, times, strict=True):
            if not created:
                yield from Handle(backend, id).script("rehint", {})
            elif not is_rising or float(created) <= top:
                found.append(id)
        return found

    return page


def latest_id(backend: Backend) -> Op[str]:
    pager = session_ids(backend, 8)
    while (ids := (yield from pager())) is not None:
        if ids:
            return ids[0]
    raise SessionNotFound("there are no sessions yet; store.session() makes one")


def delete(handle: Handle) -> Op[bool]:
    answer = yield from handle.script("delete", {})
    if answer[0] == b"found":
        answer = yield from handle.script("delete", {"created": answer[1].decode()})
    return bool(answer[0] == b"ok")


def set_note(handle: Handle, name: str | None, text: str | None) -> Op[bool]:
    """Set or remove the pin `name`, or without a name the reminder. Says whether there was one."""
    args = {"name": name, "limit": MAX_PINS}
    if text is None:
        answer = yield from handle.once("set_note", args)
    elif not isinstance(text, str) or not text.strip():
        fix = "remind(None) clears the reminder" if name is None else "unpin() removes a pin"
        raise InvalidArgument(f"the text must be a string that is not blank; {fix}")
    else:
        answer = yield from handle.write("set_note", args, to_json(text, "the text")[0].encode())
    return answer[0] == b"ok" and bool(answer[1])


def pin(handle: Handle, name: str, text: str) -> Op[None]:
    yield from set_note(handle, check_name("the pin's name", name), "" if text is None else text)


def unpin(handle: Handle, name: str) -> Op[bool]:
    return (yield from set_note(handle, check_name("the pin's name", name), None))
