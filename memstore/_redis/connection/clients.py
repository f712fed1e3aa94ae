"""Makes Redis clients, and says where they point without giving away a password."""

import os
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import redis
import redis.asyncio
import redis.asyncio.sentinel
import redis.sentinel

from memstore._errors import InvalidArgument, Unavailable
from memstore._local import LocalServer
from memstore._redis.connection.cluster import AsyncCluster, LazyCluster, is_cluster
from memstore._redis.connection.urls import Target, several_hosts

if TYPE_CHECKING:
    from memstore._settings import Settings

_OPTIONS = {"socket_connect_timeout": 2, "socket_timeout": 4, "max_connections": 64}
_QUEUE_CONNECTIONS = 512  # Each of a worker's threads waits on one.
_SENTINEL_TIMEOUTS = {"socket_connect_timeout": 1, "socket_timeout": 1}  # The next one may answer.


def configured_url(settings: "Settings") -> str:
    """The URL that is set, or else that of the local server if it is up."""
    if settings.redis_url:
        return settings.redis_url.get_secret_value()
    server = LocalServer(settings.data_dir)
    if not server.is_running():
        raise Unavailable(
            "no Redis is set and the local server is not running: set MEMSTORE_REDIS_URL, "
            "run `memstore up`, or use MemStore.local()"
        )
    return server.url


def started_local_url(data_dir: Path | None) -> str:
    server = LocalServer(data_dir)
    server.start()
    return server.url


def client_from_url(url: str, settings: "Settings", *, is_async: bool = False) -> Any:
    """A client that connects on first use. It does not retry: operations do that themselves."""
    api: Any = redis.asyncio if is_async else redis
    try:
        target = several_hosts(url.strip())
        if target is None:
            client = api.Redis.from_url(url.strip(), **_OPTIONS)
        elif target.kind == "sentinel":
            client = _sentinel_client(api, target, settings)
        else:
            client = _cluster_client(api, target)
        if not is_cluster(client):
            pool = client.connection_pool
            pool.connection_class(**pool.connection_kwargs)  # Refuses unknown options, without connecting.
    except (ValueError, TypeError):
        # The parser's own message can quote a part of the password.
        raise InvalidArgument(
            "the Redis URL is not valid; write it as redis://[USER:PASSWORD@]HOST:PORT/DB, unix:///PATH, "
            "redis+sentinel://HOST:PORT,.../SERVICE or redis+cluster://HOST:PORT,..., with rediss for TLS, "
            "and with any / ? # @ in the password percent-encoded"
        ) from None
    _check_tls_files(connection_options(client))
    return client


def _check_tls_files(options: dict[str, Any]) -> None:
    """redis-py would report a missing file as a server that does not answer."""
    for name in ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile"):
        if (path := options.get(name)) and not os.access(path, os.R_OK):
            raise InvalidArgument(
                f"{name} in the Redis URL is {path!r}, which cannot be read; give the path of a PEM file"
            )


def _sentinel_client(api: Any, target: Target, settings: "Settings") -> Any:
    password = settings.sentinel_password
    login = {"username": settings.sentinel_username, "password": password and password.get_secret_value()}
    tls = {name: value for name, value in target.options.items() if name.startswith("ssl")}
    kind: Any = Sentinel if api is redis else AsyncSentinel
    sentinels = kind(target.hosts, sentinel_kwargs=_SENTINEL_TIMEOUTS | login | tls)
    return sentinels.master_for(target.service, **_OPTIONS | target.options)


def _cluster_client(api: Any, target: Target) -> Any:
    redis.asyncio.RedisCluster("unused", **target.options)  # Refuses unknown options, without connecting.
    return (LazyCluster if api is redis else AsyncCluster)(target.hosts, _OPTIONS | target.options)


def queue_client(url: str | None, settings: "Settings") -> Any:
    """A client of its own for RQ, which changes its timeouts and needs replies as bytes."""
    url = settings.queue_url.get_secret_value() if settings.queue_url else url
    client = client_from_url(url or configured_url(settings), settings)
    if is_cluster(client):
        raise InvalidArgument(
            "RQ cannot run on a Redis Cluster; set MEMSTORE_QUEUE_URL to a single Redis for the workers' "
            "queue. It holds no messages, and may be lost without harm"
        )
    client.connection_pool.connection_kwargs["decode_responses"] = False
    client.connection_pool.max_connections = _QUEUE_CONNECTIONS
    return client


def connection_options(client: Any) -> dict[str, Any]:
    if is_cluster(client):
        return dict(client.get_connection_kwargs())
    return dict(getattr(getattr(client, "connection_pool", None), "connection_kwargs", {}))


def connection_limit(client: Any) -> int:
    """How many connections the client may have to each server."""
    if is_cluster(client):
        return int(connection_options(client).get("max_connections") or 100)
    return int(getattr(getattr(client, "connection_pool", None), "max_connections", 100))


def sentinels_of(client: Any) -> Any:
    """The `Sentinel` object behind a client, if there is one."""
    return getattr(getattr(client, "connection_pool", None), "sentinel_manager", None)


def address_of(client: Any) -> str:
    if is_cluster(client):
        return ",".join(node.name for node in client.startup_nodes) + " (a Cluster)"
    if sentinels := sentinels_of(client):
        addresses = ",".join(map(address_of, sentinels.sentinels))
        return f"{addresses} (Sentinel, for {client.connection_pool.service_name!r})"
    options = connection_options(client)
    if "host" in options:
        return f"{options['host']}:{options.get('port', 6379)}"
    return str(options.get("path", "the given client's server"))


_REMEMBERED = 60  # Seconds. Sentinels that have been set up anew count from 0 again.


class _NewestOnly:
    """A Sentinel that has not yet heard of a failover names the old primary, under an older epoch."""

    _epoch, _seen_at = 0, 0.0

    def check_master_state(self, state: dict[str, Any], service_name: str) -> bool:
        epoch, now = int(state.get("config-epoch", 0)), time.monotonic()
        if epoch < self._epoch and now - self._seen_at < _REMEMBERED:
            return False
        self._epoch, self._seen_at = epoch, now
        return bool(super().check_master_state(state, service_name))  # type: ignore[misc]


class Sentinel(_NewestOnly, redis.sentinel.Sentinel):
    pass


class AsyncSentinel(_NewestOnly, redis.asyncio.sentinel.Sentinel):
    pass
