"""Checks everything that is stored for a session, while it may be in use. Nothing is written."""

import re
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple
from urllib.parse import unquote

from memstore._admin.check_calls import check_calls
from memstore._admin.check_log import Broken, LogCheck
from memstore._admin.check_storage import cannot_read, check_storage
from memstore._admin.findings import Finding, command, memstore_command, mendable
from memstore._admin.misplaced import misplaced
from memstore._admin.turns import held_turn
from memstore._checks import check_name
from memstore._errors import IncompatibleData, InvalidArgument, SessionNotFound, Unavailable
from memstore._policy import policy_from_state
from memstore._redis import scripts
from memstore._redis.effects import Op, Pager
from memstore._redis.errors import REFUSALS
from memstore._redis.keys import MAILBOX, SESSION_KEYS, OwnerKeys, session_id_in, state_pattern
from memstore._redis.state import BadField, decode_state
from memstore._sessions.handle import Backend, Handle

_PROVEN = {"keys": "a repeated key stores again", "agents": "its mailboxes are no longer listed"}
_BRIEF = {
    "lock": "held",
    "turn": "held",
    "live": "kept",
    "watched": "kept",
    "indexing": "held",
    "recalled": "kept",
}
_TRIES = 3
_UNCACHED_REPLIES = 5


class _Moment(NamedTuple):
    state: dict[str, str]
    keys: dict[str, scripts.StoredKey]
    listed: bool
    lost_by_owner: bool
    unmarked: bool
    refusal: list[str]

    @property
    def stamp(self) -> tuple[str | None, ...]:
        return self.state.get("epoch"), self.state.get("undo")


def stored_ids(backend: Backend) -> Pager[str]:
    """Every session with a state or a log, whether or not it is listed. SCAN may give one twice."""
    prefix, redis = backend.settings.prefix, backend.redis
    cursor: int | None = 0

    def page() -> Op[list[str] | None]:
        nonlocal cursor
        if cursor is None:
            return None
        pattern = state_pattern(prefix).removesuffix("state") + "*"
        following, keys = yield from redis.scan(cursor, pattern, 1000)
        cursor, ids = following or None, []
        for key in keys:
            state_key = re.sub(rb"(messages|objects)\Z", b"state", key)
            session_id = session_id_in(prefix, state_key)
            if session_id is None or not _is_name(session_id):
                continue
            if key == state_key or not (yield from redis.send(("EXISTS", state_key))):
                ids.append(session_id)
        return ids

    return page


def _is_name(session_id: str) -> bool:
    try:
        return bool(check_name("the session id", session_id))
    except InvalidArgument:
        return False


def _look(handle: Handle) -> Op[_Moment]:
    state, keys, needs_mark, refusal = yield from scripts.inspect_keys(handle)
    listed = yield from _is_in(handle, handle.keys["sessions"])
    owners_list = OwnerKeys(handle.redis.prefix, state["owner"])["sessions"] if "owner" in state else None
    lost_by_owner = owners_list is not None and not (yield from _is_in(handle, owners_list))
    unmarked = needs_mark and not (yield from _is_in(handle, handle.keys["due"]))
    return _Moment(state, {key.name: key for key in sorted(keys)}, listed, lost_by_owner, unmarked, refusal)


def _is_in(handle: Handle, sorted_set: bytes) -> Op[bool]:
    try:
        return (yield from handle.redis.send(("ZSCORE", sorted_set, handle.id))) is not None
    except IncompatibleData:
        return False


def check_session(handle: Handle) -> Op[list[Finding] | None]:
    """None if nothing is stored under its id."""
    for _ in range(_TRIES):
        moment = yield from _look(handle)
        if not moment.keys.keys() & {"state", "messages", "objects"}:
            return None
        if moment.refusal == ["unfinished"]:
            yield from scripts.status(handle, keyless=True)  # Any call carries a large write through.
            continue
        if unreadable := list(_unreadable(handle, moment)):
            return unreadable
        findings = [*_expiry(handle, moment), *_listing(handle, moment), *_troubles(handle, moment)]
        state, lengths = decode_state(moment.state), {n: key.length for n, key in moment.keys.items()}
        try:
            findings += yield from check_storage(handle, state)
            key = (yield from handle.data_key()) if state.data_key else None
            if state.data_key and not key:
                return findings
            yield from LogCheck(handle, state, lengths, key).run()
        except SessionNotFound:
            continue
        except (IncompatibleData, Unavailable) as error:
            if not (state.data_key or state.archive):
                raise
            return [*findings, cannot_read(handle, error)]
        except Broken as broken:
            later = yield from _look(handle)
            if (later.stamp, later.state.get("away")) != (moment.stamp, moment.state.get("away")):
                continue
            findings.append(
                Finding("problem", broken.check, broken.message, _rebuild(handle, moment), handle.id)
            )
        else:
            findings += yield from _hung_turn(handle, moment)
            if "calls" in moment.keys or decode_state(moment.state).pending:
                findings += yield from check_calls(handle)
        return findings
    said = "it kept being rewound or redacted, so its log was not checked"
    return [
        Finding("warning", "unchecked", said, f"run {memstore_command('doctor', handle.id)} again", handle.id)
    ]


def _rebuild(handle: Handle, moment: _Moment | None = None) -> str:
    """A damaged session cannot be mended in place, since which of its keys is right is unknown."""
    erase = memstore_command("delete", handle.id)
    if moment and not moment.keys.keys() & {"messages", "objects"}:
        return f"restore it from a backup or an export, after {erase}"
    name = unquote(moment.state.get("owner", "")) if moment else ""
    owner = [f"--owner={name if name.isprintable() else 'NAME'}"] if name else []
    save, load = (
        memstore_command("export", handle.id, "--salvage"),
        command("memstore", "import", *owner, "-"),
    )
    return (
        f"restore it from a backup; or copy its messages, undone ones too, to a new session with "
        f"{save[:-1]} | {load[1:]}, and then {erase}"
    )


def _unreadable(handle: Handle, moment: _Moment) -> Iterator[Finding]:
    """What stops the other checks."""
    state, keys = moment.state, handle.keys
    if wrong := {name: key for name, key in moment.keys.items() if key.found != key.wanted}:
        for name, key in wrong.items():
            said = f"its {name} key is a {key.found}, where memstore keeps a {key.wanted}"
            yield misplaced(handle.redis, keys.named(name), said, handle.id)
    elif not state:
        yield Finding("problem", "state", "it has a log and no state", _rebuild(handle), handle.id)
    elif moment.refusal:
        word, detail = moment.refusal
        said = REFUSALS[word.encode()][1].format(detail, session=handle.id).partition(";")[0]
        yield Finding("problem", "format", said, "upgrade memstore", handle.id)
    else:
        try:
            decode_state(state)
        except BadField as bad:
            said = f"its state has no usable {bad.field} field"
            yield Finding("problem", "state", said, _rebuild(handle, moment), handle.id)


def _expiry(handle: Handle, moment: _Moment) -> Iterator[Finding]:
    expires = moment.state.get("expires_ms")
    state_ms = moment.keys["state"].ttl_ms if expires else -1
    for name, key in moment.keys.items():
        full = handle.keys.named(name)
        if name in _BRIEF and key.ttl_ms < 0:
            said = f"its {name} key never expires, so it is {_BRIEF[name]} for ever"
            end = partial(handle.redis.send, ("PEXPIRE", full, 0, "NX"))  # A newer lease has an expiry.
            yield mendable("problem", "leases", said, handle.id, "ends it", end)
        elif SESSION_KEYS.get(name, MAILBOX).lasts and (
            (key.ttl_ms < 0) != (not expires) or abs(key.ttl_ms - state_ms) > 1000
        ):
            mend = ("PEXPIREAT", full, expires) if expires else ("PERSIST", full)
            said = f"its {name} key does not expire as its policy says, so the session may go in parts"
            remedy = "sets its expiry" if expires else "removes its expiry"
            yield mendable("problem", "expiry", said, handle.id, remedy, partial(handle.redis.send, mend))


def _listing(handle: Handle, moment: _Moment) -> Iterator[Finding]:
    remedy = "restores that, as does the next write or a running worker's slow sweep"
    for is_lost, check, said in (
        (not moment.listed, "hints", "it is missing from the list of sessions"),
        (moment.unmarked, "hints", "it needs compacting and is not marked as due"),
        (
            moment.lost_by_owner,
            "owner-list",
            "its owner's list lacks it, so an export or an erasure would miss it",
        ),
    ):
        if is_lost:
            yield mendable("warning", check, said, handle.id, remedy, partial(scripts.relist, handle))


def _hung_turn(handle: Handle, moment: _Moment) -> Op[list[Finding]]:
    try:
        turn = (yield from held_turn(handle)) if "turn" in moment.keys else None
    except (IncompatibleData, SessionNotFound):  # The other checks name the damage.
        return []
    if turn is None or not turn.looks_hung:
        return []
    said = f"its turn looks hung: {turn.holder} has stored nothing for {turn.quiet_seconds // 60:,.0f} min"
    said += f", and waits for {turn.waits_for}" * bool(turn.open_calls)
    fix = f"unless it is meant to take so long, {memstore_command('end-turn', handle.id)} ends it"
    return [Finding("warning", "hung-turn", said, fix, handle.id)]


def _troubles(handle: Handle, moment: _Moment) -> Iterator[Finding]:
    try:
        policy_from_state(moment.state)
    except IncompatibleData:
        fix = f"{memstore_command('policy', handle.id, '--reset')} gives it the policy of a new session"
        yield Finding("problem", "policy", "its stored policy is not valid", fix, handle.id)
    for name, key in SESSION_KEYS.items():
        # The checks of the log and of the calls find the loss of the others.
        if key.proof == f"has_{name}" and moment.state.get(key.proof) and name not in moment.keys:
            said = f"its {name} key is gone, and only a backup has what it held"
            remedy = f"accepts that {_PROVEN.get(name, 'it is lost')}"
            forget = partial(handle.redis.send, ("HDEL", handle.keys["state"], key.proof))
            yield mendable("problem", "missing-key", said, handle.id, remedy, forget)
    if code := moment.state.get("error_code"):
        status, compact = (memstore_command(name, handle.id) for name in ("status", "compact"))
        fix = f"{status} has the error; mend its cause, and {compact} tries again at once"
        yield Finding("warning", "compaction", f"its last compaction failed ({code})", fix, handle.id)
    if (uncached := decode_state(moment.state).uncached) >= _UNCACHED_REPLIES:
        said = f"its last {uncached:,} long requests read nothing from the prompt cache"
        fix = (
            'give context() cache=True, or "1h" if turns are minutes apart, in place of a top-level '
            "cache_control; and keep system and tools the same"
        )
        yield Finding("warning", "cache", said, fix, handle.id)
    if (dead := moment.keys.get("dead")) and dead.length:
        said = f"mail that was never acknowledged has been set aside: {dead.length:,}"
        look, clear = (
            memstore_command("mail", handle.id, "--dead"),
            memstore_command("mail", handle.id, "--dead", "--clear"),
        )
        fix = f"read it with {look}, and send again what still matters; {clear} clears it"
        yield Finding("warning", "dead-letters", said, fix, handle.id)
