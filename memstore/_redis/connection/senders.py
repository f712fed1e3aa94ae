"""Puts commands on the wire. Replies are never decoded, whatever the client was set up to do."""

from typing import Any

import hiredis
from redis.asyncio.cluster import PipelineCommand
from redis.exceptions import ResponseError

from memstore._redis.connection.cluster import is_cluster, node_for, reads_from_replicas
from memstore._redis.effects import Command, Send

_RAW = {"NEVER_DECODE": True}
_HOT = "EVALSHA"  # redis-py does not rework its replies.


def _pipeline(client: Any, commands: list[Command]) -> Any:
    pipeline = client.pipeline(transaction=False)
    for command in commands:
        pipeline.execute_command(*command, **_RAW)
    return pipeline


def _packed(command: Command) -> bytes:
    """redis-py names some commands with two words, such as "CONFIG GET"."""
    return bytes(hiredis.pack_command(command if command[0] == _HOT else (*command[0].split(), *command[1:])))


class _Base:
    def __init__(self, client: Any) -> None:
        self._client = client
        self._on_cluster = is_cluster(client)
        self._pins_the_primary = reads_from_replicas(client)

    def _is_routed(self, send: Send) -> bool:
        """Whether the client can be left to find the server."""
        return len(send.commands) == 1 and not (self._on_cluster and isinstance(send.where, int))

    def _options(self, send: Send) -> dict[str, Any]:
        if send.where is None:
            return {}  # A Cluster client cannot merge its nodes' undecoded replies. These hold no text.
        if self._pins_the_primary and not send.commands[0][0].startswith("EVAL"):
            return {"target_nodes": node_for(self._client, send.where), **_RAW}
        return _RAW


class Sender(_Base):
    def send(self, send: Send) -> list[Any] | None:
        client = self._client
        if self._is_routed(send):
            return [client.execute_command(*send.commands[0], **self._options(send))]
        if self._on_cluster:
            if send.again and isinstance(send.where, bytes):
                client.execute_command("TYPE", send.where)  # The client follows a slot; a node does not.
            if (node := node_for(client, send.where)) is None:
                return None
            client = client.get_redis_connection(node)
        return list(_pipeline(client, send.commands).execute(raise_on_error=False))


class DirectSender(Sender):
    """For a client that memstore made, on one server. It keeps the pool's connections at hand, since
    `execute_command` polls the socket, takes a lock twice and records metrics on every call."""

    def __init__(self, client: Any) -> None:
        super().__init__(client)
        self._idle: list[Any] = []

    def send(self, send: Send) -> list[Any]:
        try:
            connection = self._idle.pop()
        except IndexError:
            connection = self._client.connection_pool.get_connection()
        try:
            if connection.should_reconnect():
                connection.disconnect()
            connection.send_packed_command([b"".join(map(_packed, send.commands))])
            replies = [self._read(connection, command[0]) for command in send.commands]
        except BaseException:
            connection.disconnect()  # A reply may be on its way.
            raise
        finally:
            self._idle.append(connection)
        return replies

    def _read(self, connection: Any, name: str) -> Any:
        try:
            if name == _HOT:
                return connection.read_response(disable_decoding=True)
            return self._client.parse_response(connection, name, **_RAW)
        except ResponseError as error:
            return error


class AsyncSender(_Base):
    async def send(self, send: Send) -> list[Any] | None:
        client = self._client
        if self._is_routed(send):
            return [await client.execute_command(*send.commands[0], **self._options(send))]
        if not self._on_cluster:
            return list(await _pipeline(client, send.commands).execute(raise_on_error=False))
        if send.again and isinstance(send.where, bytes):
            await client.execute_command("TYPE", send.where)
        if (node := node_for(client, send.where)) is None:
            return None
        commands = [PipelineCommand(0, *command, **_RAW) for command in send.commands]
        await node.execute_pipeline(commands)
        return [command.result for command in commands]
