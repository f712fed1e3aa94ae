"""What differs on a Redis Cluster: making its client, and reaching one node of it."""

import threading
from collections.abc import Callable
from operator import attrgetter
from typing import Any

from redis.cluster import ClusterNode

from memstore._store.effects import OnNode


class LazyCluster:
    """redis-py's blocking Cluster client connects as it is made. This makes it on first use."""

    def __init__(self, connect: Callable[[], Any], hosts: list[tuple[str, int]], options: dict[str, Any]):
        self.startup_nodes = [ClusterNode(*host) for host in hosts]  # type: ignore[no-untyped-call]
        self.get_connection_kwargs = options.copy
        self._connect = connect
        self._client: Any = None
        self._lock = threading.Lock()

    def connected(self) -> Any:
        if self._client is None:
            client = self._connect()  # Outside the lock, so that callers do not queue behind a dead address.
            with self._lock:
                self._client = self._client or client
        return self._client

    def execute_command(self, *command: Any, **options: Any) -> Any:
        return self.connected().execute_command(*command, **options)

    def close(self) -> None:
        if self._client is not None:
            self._client.close()


def is_cluster(client: Any) -> bool:
    return hasattr(client, "startup_nodes")


def node_for(client: Any, effect: OnNode) -> Any:
    """None if there are not that many primaries."""
    if isinstance(effect.where, bytes):
        return client.get_node_from_key(effect.where)
    primaries = sorted(client.get_primaries(), key=attrgetter("name"))
    return primaries[effect.where] if effect.where < len(primaries) else None
