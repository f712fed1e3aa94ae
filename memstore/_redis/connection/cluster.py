"""What differs on a Redis Cluster: making its client, and reaching one node of it."""

import asyncio
import contextlib
import queue
import random
import threading
from collections.abc import Callable
from operator import attrgetter
from typing import Any, TypeAlias

import redis
import redis.asyncio
from redis._parsers import AsyncCommandsParser
from redis.backoff import NoBackoff
from redis.cluster import ClusterNode
from redis.retry import Retry

Host: TypeAlias = tuple[str, int]

_UNREACHABLE = (redis.ConnectionError, redis.TimeoutError)
_HEAD_START = 0.1  # Seconds that a host has to answer before the next is asked too.


def _quickest(hosts: list[Host], options: dict[str, Any]) -> list[Host]:
    """The first host to answer, or all of them if none does. redis-py would wait out each one that hangs."""
    answers: queue.SimpleQueue[Host | None] = queue.SimpleQueue()

    def ask(host: Host) -> None:
        try:
            with redis.Redis(*host, retry=Retry(NoBackoff(), 0), **options) as client:
                answers.put(host if client.ping() else None)
        except Exception:  # The Cluster's client meets the same trouble, and reports it.
            answers.put(None)

    unasked, unanswered = random.SystemRandom().sample(hosts, len(hosts)), len(hosts)
    while len(hosts) > 1 and unanswered:
        if unasked:
            threading.Thread(target=ask, args=[unasked.pop()], name="memstore-probe", daemon=True).start()
        with contextlib.suppress(queue.Empty):
            if found := answers.get(timeout=_HEAD_START if unasked else None):
                return [found]
            unanswered -= 1
    return hosts


# redis-py asks the first primary for its table of commands, and cannot start while that node is down.
# These ask the hosts that they started from, and then every primary.
class _Cluster(redis.RedisCluster):
    def command(self, **options: Any) -> Any:
        nodes = [*self.nodes_manager.startup_nodes.values(), *self.get_primaries()]  # type: ignore[no-untyped-call]
        others, last = nodes[:-1], nodes[-1]
        for node in others:
            with contextlib.suppress(*_UNREACHABLE):
                return super().command(target_nodes=node, **options)
        return super().command(target_nodes=last, **options)


class _AsyncCommandsParser(AsyncCommandsParser):
    nodes: Callable[[], list[Any]]

    async def initialize(self, node: Any = None) -> None:
        if self.commands:
            return None
        *others, last = self.nodes()
        for node in others:
            with contextlib.suppress(*_UNREACHABLE):
                return await super().initialize(node)
        return await super().initialize(last)


def _arguments(api: Any, hosts: list[Host]) -> dict[str, Any]:
    return {
        "startup_nodes": [api.cluster.ClusterNode(*host) for host in hosts],
        "retry": api.retry.Retry(NoBackoff(), 0),
        "require_full_coverage": False,  # The sessions on the nodes that are up can still be served.
        "dynamic_startup_nodes": False,  # Names outlast addresses.
    }


class AsyncCluster(redis.asyncio.RedisCluster):
    def __init__(self, hosts: list[Host], options: dict[str, Any]) -> None:
        super().__init__(**_arguments(redis.asyncio, hosts), **options)
        self._options = options
        self.commands_parser = parser = _AsyncCommandsParser()
        parser.nodes = lambda: [*self.nodes_manager.startup_nodes.values(), *self.get_primaries()]

    async def initialize(self, *arguments: Any, **options: Any) -> Any:
        if self.get_default_node() is not None:
            return await super().initialize(*arguments, **options)
        manager = self.nodes_manager
        seeds = manager.startup_nodes
        by_host = {(node.host, int(node.port)): node for node in seeds.values()}
        quickest = await asyncio.to_thread(_quickest, list(by_host), self._options)
        manager.startup_nodes = {by_host[host].name: by_host[host] for host in quickest}
        try:
            return await super().initialize(*arguments, **options)
        finally:
            manager.startup_nodes = seeds


class LazyCluster:
    """redis-py's blocking Cluster client connects as it is made. This one waits for `initialize`."""

    def __init__(self, hosts: list[Host], options: dict[str, Any]) -> None:
        self.startup_nodes = [ClusterNode(*host) for host in hosts]  # type: ignore[no-untyped-call]
        self.get_connection_kwargs = options.copy
        self._hosts = hosts
        self._client: Any = None

    def initialize(self) -> None:
        if self._client is None:
            options = self.get_connection_kwargs()
            client = _Cluster(**_arguments(redis, _quickest(self._hosts, options)), **options)
            for node in self.startup_nodes:
                client.nodes_manager.startup_nodes.setdefault(node.name, node)
            self._client = client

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
