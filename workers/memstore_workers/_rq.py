"""memstore's RQ queue: what its jobs look like, and what it is asked besides."""

import hashlib
import json
import logging
import secrets
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from redis import Redis
from redis.exceptions import NoPermissionError
from rq import Queue
from rq.suspension import WORKERS_SUSPENDED

from memstore._logging import log
from memstore._redis.connection.clients import configured_url, queue_client
from memstore._redis.connection.urls import several_hosts

if TYPE_CHECKING:
    from memstore._settings import Settings

COMPACT = "memstore_workers.jobs.compact"
DISPATCHED = "memstore-"
"""How the ids of the jobs that a dispatcher enqueues begin."""

FINISHED_TTL, FAILED_TTL = 600, 86_400
_QUEUED_TTL = 3600
_LARGEST_JOB = 8192  # Bytes. Enough for the longest id, escaped.


def open_queue(connection: Redis, prefix: str) -> Queue:
    queue = Queue(prefix, connection, serializer="json")
    queue.redis_server_version = (7, 0, 0)  # The least that memstore runs on. Asking would need INFO.
    return queue


def connection_settings(settings: "Settings") -> tuple[str | None, dict[str, Any] | None]:
    """RQ's `REDIS_URL` and `SENTINEL` for the queue's Redis. One is None, as RQ has no URL for Sentinel."""
    url = (settings.queue_url.get_secret_value() if settings.queue_url else configured_url(settings)).strip()
    with queue_client(url, settings) as client:  # It refuses a Cluster, and a URL that is not valid.
        if (target := several_hosts(url)) is None:
            return url, None
        return None, {
            "INSTANCES": target.hosts,
            "MASTER_NAME": target.service,
            "CONNECTION_KWARGS": target.options,
            "SENTINEL_KWARGS": client.connection_pool.sentinel_manager.sentinel_kwargs,
        }


def job_stem(session_id: str) -> str:
    """The start of the id of every job for this session. RQ allows few characters there."""
    return DISPATCHED + hashlib.sha256(session_id.encode()).hexdigest()[:16]


def enqueue(queue: Queue, session_ids: list[str], timeout: int = -1) -> None:
    """Jobs need not be unique, and are never retried: the due mark and the lock are what count."""
    queue.enqueue_many(
        Queue.prepare_data(
            COMPACT,
            (session_id,),
            job_id=f"{job_stem(session_id)}-{secrets.token_hex(6)}",
            timeout=timeout,
            ttl=_QUEUED_TTL,
            result_ttl=FINISHED_TTL,
            failure_ttl=FAILED_TTL,
        )
        for session_id in session_ids
    )


def session_id_in(data: bytes) -> str | None:
    """None unless a job's `data` is exactly a call of memstore's job with one id."""
    try:
        match json.loads(zlib.decompressobj().decompress(data, _LARGEST_JOB)):
            case [str(function), None, [str(session_id)], dict(options)] if function == COMPACT:
                return None if options else session_id
            case [str(function), None, [], {"session_id": str(session_id), **others}] if function == COMPACT:
                return None if others else session_id
    except (zlib.error, ValueError, RecursionError):
        pass
    return None


class Right:
    """Something that an older ACL forbids, and that compaction can do without."""

    def __init__(self, purpose: str) -> None:
        self._purpose = purpose
        self._denials: dict[str, object] = {}

    def __bool__(self) -> bool:
        return not self._denials

    @contextmanager
    def tried(self) -> Iterator[None]:
        """Ends quietly if Redis refuses. That is logged once, however many threads find it out."""
        try:
            yield
        except NoPermissionError as error:
            if self._denials.setdefault("first", error) is error:
                fix = "give its Redis user the rules in deploy/redis/acl.sh, and restart it"
                log(logging.WARNING, "not_allowed", f"this process may not {self._purpose}", fix=fix)


class Suspension:
    """Whether `rq suspend` is in force."""

    def __init__(self, connection: Redis) -> None:
        self._connection, self._right = connection, Right("see `rq suspend`")

    def __call__(self) -> bool:
        if self._right:
            with self._right.tried():
                return bool(self._connection.exists(WORKERS_SUSPENDED))
        return False
