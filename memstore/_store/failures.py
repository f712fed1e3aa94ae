"""Which of Redis's errors are worth waiting out, and how each is told to the caller."""

from redis import exceptions

from memstore._errors import IncompatibleData, MemStoreError, Unavailable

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


def explain(error: Exception, address: str, on_cluster: bool, connection_limit: int) -> MemStoreError:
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
    return Unavailable(f"{where} refused a command ({said}); memstore needs Redis 7 or Valkey, with Lua")
