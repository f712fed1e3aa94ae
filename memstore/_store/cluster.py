"""What differs on a Redis Cluster: making its client, and reaching one node of it."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any

import redis
import redis.asyncio
from redis._parsers import AsyncCommandsParser
from redis.backoff import NoBackoff
from redis.cluster import ClusterNode

_UNREACHABLE = (redis.ConnectionError, redis.TimeoutError)


# redis-py asks the first primary for its table of commands, and cannot start while that node is down.
class _Cluster(redis.RedisCluster):
    def command(self, **options: Any) -> Any:
        *others, last = self.get_primaries()  # type: ignore[no-untyped-call]
        for node in others:
            try:
                return super().command(target_nodes=node, **options)
            except _UNREACHABLE:
                continue
        return super().command(target_nodes=last, **options)


class _AsyncCommandsParser(AsyncCommandsParser):
    primaries: Callable[[], list[Any]]

    async def initialize(self, node: Any = None) -> None:
        *others, last = self.primaries()
        for node in others:
            try:
                return await super().initialize(node)
            except _UNREACHABLE:
                continue
        return await super().initialize(last)


def _arguments(api: Any, hosts: list[tuple[str, int]]) -> dict[str, Any]:
    return {
        "startup_nodes": [api.cluster.ClusterNode(*host) for host in hosts],
        "retry": api.retry.Retry(NoBackoff(), 0),
        "require_full_coverage": False,  # The sessions on the nodes that are up can still be served.
        "dynamic_startup_nodes": False,  # Names outlast addresses.
    }


def async_cluster(hosts: list[tuple[str, int]], options: dict[str, Any]) -> Any:
    client = redis.asyncio.RedisCluster(**_arguments(redis.asyncio, hosts), **options)
    client.commands_parser = parser = _AsyncCommandsParser()
    parser.primaries = client.get_primaries
    return client


class LazyCluster:
    """redis-py's blocking Cluster client connects as it is made. This one waits for `initialize`."""

    def __init__(self, hosts: list[tuple[str, int]], options: dict[str, Any]) -> None:
        self.startup_nodes = [ClusterNode(*host) for host in hosts]  # type: ignore[no-untyped-call]
        self.get_connection_kwargs = options.copy
        self._hosts = hosts
        self._client: Any = None

    def initialize(self) -> None:
        if self._client is None:
            self._client = _Cluster(**_arguments(redis, self._hosts), **self.get_connection_kwargs())

    def get_default_node(self) -> Any:
        return self._client and self._client.get_default_node()

    def close(self) -> None:
        if self._client is not None:
            self._client.close()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._client, name)


def is_cluster(client: Any) -> bool:
    return hasattr(client, "startup_nodes")


def reads_from_replicas(client: Any) -> bool:
    return any(getattr(client, name, None) for name in ("read_from_replicas", "load_balancing_strategy"))


def node_for(client: Any, where: bytes | int | None) -> Any:
    """The primary that has a key, or the one of that number. None if there are not that many."""
    if isinstance(where, int):
        primaries = sorted(client.get_primaries(), key=attrgetter("name"))
        return primaries[where] if where < len(primaries) else None
    return client.get_default_node() if where is None else client.get_node_from_key(where)
