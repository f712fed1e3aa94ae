"""All that one process, or one event loop, has open to Redis."""

import contextlib
from functools import partial
from typing import Any

from redis.exceptions import RedisClusterException

from memstore._redis.connection.bells import Waiter
from memstore._redis.connection.clients import connection_limit, sentinels_of
from memstore._redis.connection.cluster import is_cluster, node_for
from memstore._redis.connection.gates import Gate
from memstore._redis.connection.listener import Listener
from memstore._redis.effects import Call, Op, Send
from memstore._redis.errors import REDIS_ERRORS

# The part of a server's connections that each purpose may have. The rest is for the listener and redis-py.
_SHARES = {"calls": 2, "replicas": 4, "upkeep": 8, "watching": 16}
_MOST_CONNECTIONS, _MOST_TO_WATCH = 1024, 4
_LEAST_TO_LISTEN = 8


class Connections:
    """A client, with gates and a listener for each of its servers. It is `owned` if memstore made it."""

    def __init__(self, client: Any, *, owned: bool) -> None:
        self.client, self.owned, self._on_cluster = client, owned, is_cluster(client)
        self._limit = min(connection_limit(client), _MOST_CONNECTIONS)
        self._gates: dict[tuple[str, str], Gate] = {}
        self._listeners: dict[str, Listener] = {}
        self.starting = Gate(1)
        """A Cluster client must learn the nodes first, which one caller does for all."""

    @property
    def must_start(self) -> bool:
        return self._on_cluster and self.client.get_default_node() is None

    def server_of(self, where: bytes | int | None) -> str:
        if not self._on_cluster or self.must_start:
            return ""
        try:
            node = node_for(self.client, where)
        except RedisClusterException:  # Sending to it will say why.
            return ""
        return str(node.name) if node else ""

    def gate_for(self, send: Send) -> Gate:
        name = self.server_of(send.where) if self._on_cluster else "", send.purpose
        if gate := self._gates.get(name):
            return gate
        size = max(1, self._limit // _SHARES[send.purpose])
        return self._gates.setdefault(
            name, Gate(min(size, _MOST_TO_WATCH) if name[1] == "watching" else size)
        )

    def listen_for(self, waiter: Waiter) -> Listener | None:
        """Gives the waiter's listener if the caller must start it. A channel lies with its session."""
        server = self.server_of(waiter.channel)
        listener = self._listeners.get(server) or self._listeners.setdefault(server, self._listener(server))
        must_run = False
        if waiter.listener is not listener:
            waiter.leave()
            must_run = listener.add(waiter)
        listener.pace(waiter)
        return listener if must_run else None

    def _listener(self, server: str) -> Listener:
        def open_pubsub() -> Any:
            if self._on_cluster:
                return self.client.pubsub(node=self.client.get_node(node_name=server))
            return self.client.pubsub()

        return Listener(open_pubsub if self._limit >= _LEAST_TO_LISTEN else None)

    def reconnect(self) -> Op[None]:
        """The connections that a caller's own client has in use are left alone."""
        with contextlib.suppress(*REDIS_ERRORS):  # The next command meets the same trouble, and reports it.
            if self._on_cluster:
                yield Call(self.client.nodes_manager.initialize, inline=True)
            elif pool := getattr(self.client, "connection_pool", None):
                if self.owned:
                    yield Call(pool.update_active_connections_for_reconnect, inline=True)
                yield Call(partial(pool.disconnect, inuse_connections=False), inline=True)

    def stop_listening(self) -> None:
        listeners, self._listeners = self._listeners, {}
        for listener in listeners.values():
            listener.stop()

    def disconnect(self) -> Op[None]:
        """The client connects again if it is used again."""
        if self.owned or self._on_cluster:
            yield Call(getattr(self.client, "aclose", None) or self.client.close, inline=True)
        else:
            yield from self.reconnect()
        if sentinels := sentinels_of(self.client):
            yield Call(getattr(sentinels, "aclose", None) or sentinels.close, inline=True)
