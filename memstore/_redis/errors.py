"""Redis's errors and the scripts' refusals: which are worth waiting out, and how each is told."""

import re
from collections.abc import Sequence

from redis import exceptions

from memstore._errors import (
    CannotOpen,
    Conflict,
    IncompatibleData,
    InvalidArgument,
    MailboxFull,
    MemStoreError,
    SessionNotFound,
    TurnLost,
    Unavailable,
)

REDIS_ERRORS = (exceptions.RedisError, exceptions.RedisClusterException)

_PASSING = (
    exceptions.ConnectionError,
    exceptions.TimeoutError,
    exceptions.ReadOnlyError,
    exceptions.TryAgainError,
    exceptions.ClusterError,
    exceptions.RedisClusterException,
)
# A primary that has just been demoted or has lost its replicas, and a server held up by a script.
_PASSING_ANSWERS = ("UNBLOCKED", "NOREPLICAS", "WAIT cannot be used with replica", "BUSY ")
_UNKNOWN = "A write that was under way may or may not have been stored"


def _is_denied(error: BaseException | None) -> bool:
    """A Cluster client wraps the error of the node that it tried last."""
    return error is not None and (
        isinstance(error, exceptions.AuthenticationError) or _is_denied(error.__cause__)
    )


def crosses_slots(error: Exception) -> bool:
    return isinstance(error, exceptions.ClusterCrossSlotError) or str(error).startswith("CROSSSLOT")


def will_pass(error: Exception, *, on_cluster: bool) -> bool:
    if isinstance(error, exceptions.AskError):
        return on_cluster
    return (isinstance(error, _PASSING) and not _is_denied(error)) or str(error).startswith(_PASSING_ANSWERS)


def explain(
    error: Exception, address: str, on_cluster: bool, connection_limit: int, places: Sequence[str]
) -> MemStoreError:
    where, said = f"Redis at {address}", str(error).rstrip(".")
    if _is_denied(error):
        return Unavailable(f"{where} refused the login; check the user and password in its URL")
    if isinstance(error, exceptions.OutOfMemoryError):
        return Unavailable(f"{where} is full, so nothing was written; raise maxmemory or delete sessions")
    if "cluster mode is not enabled" in said.lower():
        return Unavailable(f"{where} is not a Cluster; use a redis:// URL")
    if isinstance(error, exceptions.MaxConnectionsError):
        return Unavailable(
            f"all {connection_limit} connections that the client may have to {where} stayed in use; raise "
            f"its max_connections, or give memstore a URL, so that it has a client of its own. {_UNKNOWN}"
        )
    if isinstance(error, exceptions.MaxClientsReachedError):
        return Unavailable(
            f"{where} has reached its limit of connections; raise its maxclients, or lower "
            f"max_connections (now {connection_limit} for each process) in MEMSTORE_REDIS_URL. {_UNKNOWN}"
        )
    if isinstance(error, exceptions.ReadOnlyError):
        return Unavailable(
            f"{where} is a replica, which may still hold what has been erased; point MEMSTORE_REDIS_URL, "
            f"or the client, at the primary. {_UNKNOWN}"
        )
    if will_pass(error, on_cluster=on_cluster):
        return Unavailable(
            f"{where} cannot be used ({said}); check that it is running and that "
            f"MEMSTORE_REDIS_URL is right. {_UNKNOWN}"
        )
    if crosses_slots(error):
        return Unavailable(
            f"{where} is sharded, which RQ cannot run on; set MEMSTORE_QUEUE_URL to a single Redis"
        )
    if isinstance(error, exceptions.AskError):
        return Unavailable(f"{where} is a node of a Cluster; use a redis+cluster:// URL")
    if isinstance(error, exceptions.NoPermissionError) or "ACL failure" in said or "can't run this" in said:
        return Unavailable(f"{where} refused a command ({said}); give its user the rules in deploy/")
    if said.startswith("MISCONF"):
        return Unavailable(f"{where} cannot write to its disk, so it takes no writes; its log has the cause")
    if "WRONGTYPE" in said:
        return IncompatibleData(f"{where} has a key of the wrong type under memstore's prefix ({said})")
    line = re.search(r"user_script:(\d+)", said)
    if line and places and not said.startswith("Error running script"):  # Only Redis 6 and older say that.
        cause = re.sub(r"user_script:\d+: | script: \w{40}, on .*", "", said)
        return MemStoreError(
            f"memstore's script failed at {places[int(line[1]) - 1]} ({cause}); unless `memstore doctor` "
            "finds damaged data, this is a mistake in memstore, so please report it"
        )
    return Unavailable(f"{where} refused a command ({said}); memstore needs Redis 7 or Valkey, with Lua")


# {session} is the session's id, and {0}, {1}... are what the script sent after the word.
REFUSALS: dict[bytes, tuple[type[MemStoreError], str]] = {
    b"wrong_type": (
        IncompatibleData,
        "the key {0!r} is a {1}, where memstore keeps a {2}; it was left untouched. "
        "Rename or remove it, or give memstore another prefix",
    ),
    b"newer_format": (
        IncompatibleData,
        "session {session!r} is stored in format {0!r}, in a way that this memstore cannot read; "
        "it was left untouched. Upgrade memstore",
    ),
    b"unknown_feature": (
        IncompatibleData,
        "session {session!r} uses the feature {0!r}, which this memstore does not know; "
        "it was left untouched. Upgrade memstore",
    ),
    b"sealed": (
        CannotOpen,
        "session {session!r} is sealed, and this process has no key; it was left untouched. "
        "Set MEMSTORE_ENCRYPTION_KEYS",
    ),
    b"not_yours": (
        SessionNotFound,
        "this owner has no session {session!r}; owner.sessions() lists those that it has",
    ),
    b"over_budget": (
        InvalidArgument,
        "in session {session!r}, compact_at_tokens ({0:,}) would be above context_tokens ({1:,}), so nothing "
        "was written; give a lower compact_at_tokens too, or None to have it follow the budget",
    ),
    b"damaged": (
        IncompatibleData,
        "session {session!r} has {0} messages where its state says {1}, so one of its keys was evicted, "
        "edited, or restored from a torn file; it was left untouched. `memstore doctor` says what to do",
    ),
    b"missing": (
        IncompatibleData,
        "session {session!r} has lost its key {0!r}, which was evicted or removed; it was left untouched. "
        "`memstore doctor` says what to do",
    ),
    b"moved_on": (
        Conflict,
        "the last message of session {session!r} is {0}, not {1}; build the context again and retry",
    ),
    b"key_reused": (
        Conflict,
        "the key {0!r} was already used in session {session!r} with other content; use a new key",
    ),
    b"turn_lost": (
        TurnLost,
        "the turn on session {session!r} has ended or its lease ran out, so nothing was written; "
        "take a new turn",
    ),
    b"mailbox_full": (
        MailboxFull,
        "the mailbox of {0!r} in session {session!r} holds {1} unacknowledged mails, so nothing was sent; "
        "wait for its reader, or raise mailbox_size",
    ),
    b"no_call": (
        InvalidArgument,
        "session {session!r} has no call {0!r} to decide: it was undone or redacted, or that is not an id "
        "from pending_calls()",
    ),
    b"decided": (Conflict, "the call {0!r} in session {session!r} has already been {1}, and that stands"),
    b"exists": (Conflict, "session {session!r} already exists; choose another id, or delete it first"),
    b"staging_lost": (
        Conflict,
        "the large write to session {session!r} was interrupted for too long, and not stored; start it again",
    ),
    b"too_many": (InvalidArgument, "session {session!r} already has {1} {0}, which is the limit"),
}
