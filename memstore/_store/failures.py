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


def _is_denied(error: BaseException | None) -> bool:
    """A Cluster client wraps the error of the node that it tried last."""
    return error is not None and (
        isinstance(error, exceptions.AuthenticationError) or _is_denied(error.__cause__)
    )


def will_pass(error: Exception, *, on_cluster: bool) -> bool:
    if isinstance(error, exceptions.AskError):
        return on_cluster
    return (isinstance(error, _PASSING) and not _is_denied(error)) or str(error).startswith(_PASSING_ANSWERS)


def explain(error: Exception, address: str, *, on_cluster: bool) -> MemStoreError:
    where, said = f"Redis at {address}", str(error).rstrip(".")
    if _is_denied(error):
        return Unavailable(f"{where} refused the login; check the user and password in its URL")
    if isinstance(error, exceptions.OutOfMemoryError):
        return Unavailable(f"{where} is full, so nothing was written; raise maxmemory or delete sessions")
    if "cluster mode is not enabled" in said.lower():
        return Unavailable(f"{where} is not a Cluster; use a redis:// URL")
    if will_pass(error, on_cluster=on_cluster):
        return Unavailable(
            f"{where} cannot be used ({said}); check that it is running and that "
            "MEMSTORE_REDIS_URL is right. A write that was under way may or may not have been stored"
        )
    if isinstance(error, exceptions.AskError | exceptions.ClusterCrossSlotError):
        return Unavailable(f"{where} is a node of a Cluster; use a redis+cluster:// URL")
    if isinstance(error, exceptions.NoPermissionError) or "ACL failure" in said or "can't run this" in said:
        return Unavailable(f"{where} refused a command ({said}); give its user the rules in deploy/")
    if said.startswith("MISCONF"):
        return Unavailable(f"{where} cannot write to its disk, so it takes no writes; its log has the cause")
    if "WRONGTYPE" in said:
        return IncompatibleData(f"{where} has a key of the wrong type under memstore's prefix ({said})")
    return Unavailable(f"{where} refused a command ({said}); memstore needs Redis 7 or Valkey, with Lua")
