"""A session's figures, and why it is or is not being compacted."""

from typing import Any
from urllib.parse import unquote

from memstore._policy import threshold
from memstore._redis import scripts
from memstore._redis.effects import Op
from memstore._redis.scripts import Snapshot
from memstore._sessions.handle import Handle, holder_label
from memstore._sessions.spending import totals
from memstore._values import Failure, Status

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
# A redaction erases the last error's text, which may quote the message, and leaves its code.
_ERASED = "the last compaction failed ({}), and a redaction has since erased the details"


def require(handle: Handle) -> Op[Snapshot]:
    snapshot = yield from scripts.status(handle)
    if snapshot is None:
        raise handle.not_found()
    return snapshot


def absent(handle: Handle) -> Status:
    reason = "not compacting: nothing is stored"
    return Status(id=handle.id, exists=False, policy=handle.policy_for(None), reason=reason)


def status(handle: Handle) -> Op[Status]:
    snapshot = yield from scripts.status(handle)
    if snapshot is None:
        return absent(handle)
    state, lock_holder = snapshot.state, holder_label(snapshot.lock)
    policy, cooldown_left = state.policy(), max(0.0, state.cooldown_until - snapshot.now)
    reason = VERDICTS[snapshot.verdict]
    if snapshot.verdict == "under":
        reason += f" ({snapshot.size:,} of {threshold(policy):,} tokens)"
    elif snapshot.verdict == "cooldown":
        reason += (
            f" for {cooldown_left:.0f} s more, after {_COOLDOWNS.get(state.cooldown_kind or '', 'a pause')}"
        )
    code: Any = state.error_code
    return Status(
        id=handle.id,
        exists=True,
        policy=policy,
        reason=f"compacting now, in {lock_holder}" if lock_holder else f"not compacting: {reason}",
        origin=state.origin,
        created_at=float(state.created),
        updated_at=state.updated,
        messages=state.count,
        last_seq=state.last,
        stamp=state.stamp,
        summarized=state.folded,
        summaries=snapshot.summaries,
        tokens=snapshot.size,
        total_tokens=state.tokens,
        scale=state.scale,
        cache_share=state.cached_tokens / state.input_tokens if state.input_tokens else None,
        attempts=state.attempts,
        compacted=state.compacted,
        retries=state.retries,
        failures=state.failures,
        summary_input_tokens=state.summary_input_tokens,
        summary_output_tokens=state.summary_output_tokens,
        cooldown_left=cooldown_left,
        lock_holder=lock_holder,
        turn_holder=holder_label(snapshot.turn),
        last_error=code and Failure(code, state.error or _ERASED.format(code)),
        owner=state.owner and unquote(state.owner),
        turn_seconds=turn_seconds(snapshot),
        pending=state.pending,
        usage=totals(state.usage),
        archived=state.away,
        encryption=state.encryption,
    )


def turn_seconds(snapshot: Snapshot) -> float | None:
    """The first release does not note when its turns begin."""
    token, _, began = snapshot.state.turn_at.partition(" ")
    is_this_turns = snapshot.turn and snapshot.turn.endswith(f" {token}") and began.isdigit()
    return max(0.0, snapshot.now - int(began)) if is_this_turns else None
