"""Puts commands on the wire. Replies are never decoded, whatever the client was set up to do."""

import os
from typing import Any

import hiredis
from redis.asyncio.cluster import PipelineCommand
from redis.exceptions import ReadOnlyError, ResponseError

from memstore._store.cluster import LazyCluster, is_cluster, node_for
from memstore._store.connect import sentinels_of
from memstore._store.effects import Command, OnNode

_RAW = {"NEVER_DECODE": True}
_HOT = frozenset({"EVALSHA", "LRANGE"})  # redis-py does not rework their replies.
_MOST_IDLE = 16


def _options(command: Command) -> dict[str, bool]:
    """A Cluster client cannot merge its nodes' undecoded replies. These hold no text anyway."""
    return {} if command[0] in ("PING", "TIME") else _RAW


def _pipeline(client: Any, effect: OnNode) -> Any:
    pipeline = client.pipeline(transaction=False)
    for command in effect.commands:
        pipeline.execute_command(*command, **_RAW)
    return pipeline


def _checked(replies: list[Any]) -> list[Any]:
    """A pipeline's own error would quote the command, message and all."""
    for reply in replies:
        if isinstance(reply, Exception):
            raise reply
    return replies


class Sender:
    def __init__(self, client: Any) -> None:
        self._client = client

    def send(self, *command: Any) -> Any:
        return self._client.execute_command(*command, **_options(command))

    def send_to_node(self, effect: OnNode) -> list[Any] | None:
        client = self._client.connected() if isinstance(self._client, LazyCluster) else self._client
        if is_cluster(client):
            if isinstance(effect.where, bytes):
                self.send("EXISTS", effect.where)  # The client follows a moved slot; a node does not.
            if (node := node_for(client, effect)) is None:
                return None
            client = client.get_redis_connection(node)
        return _checked(_pipeline(client, effect).execute(raise_on_error=False))


class DirectSender(Sender):
    """For a client that memstore made, on one server. It keeps a few of the pool's connections at hand,
    since `execute_command` polls the socket, takes a lock twice and records metrics on every call."""

    def __init__(self, client: Any) -> None:
        super().__init__(client)
        self._pid = os.getpid()
        self._idle: list[Any] = []

    def send(self, *command: Any) -> Any:
        if command[0] not in _HOT:
            return super().send(*command)
        if self._pid != os.getpid():  # A forked child must not use its parent's sockets.
            self._pid, self._idle = os.getpid(), []
        try:
            connection = self._idle.pop()
        except IndexError:
            connection = self._client.connection_pool.get_connection()
        try:
            connection.send_packed_command([hiredis.pack_command(command)])
            return connection.read_response(disable_decoding=True)
        except BaseException as error:
            if not isinstance(error, ResponseError) or isinstance(error, ReadOnlyError):
                connection.disconnect()  # A reply may be on its way, or another server may be the primary.
            raise
        finally:
            if len(self._idle) < _MOST_IDLE:
                self._idle.append(connection)
            else:
                self._client.connection_pool.release(connection)


def sender_for(client: Any, *, owned: bool) -> Sender:
    is_plain = not (is_cluster(client) or sentinels_of(client))
    return DirectSender(client) if owned and is_plain else Sender(client)


class AsyncSender:
    def __init__(self, client: Any) -> None:
        self._client = client

    def send(self, *command: Any) -> Any:
        return self._client.execute_command(*command, **_options(command))

    async def send_to_node(self, effect: OnNode) -> list[Any] | None:
        client = self._client
        if not is_cluster(client):
            return _checked(await _pipeline(client, effect).execute(raise_on_error=False))
        await (self.send("EXISTS", effect.where) if isinstance(effect.where, bytes) else client.initialize())
        if (node := node_for(client, effect)) is None:
            return None
        commands = [PipelineCommand(0, *command, **_RAW) for command in effect.commands]
        await node.execute_pipeline(commands)
        return _checked([command.result for command in commands])
