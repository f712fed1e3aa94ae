"""A shorter way to Redis for the commands on the hot path.

redis-py's `execute_command` polls the socket, takes a lock twice and records metrics, which costs
more than a memstore script does. A store that made its own client keeps a few of the pool's
connections at hand instead. A client that the caller gave is always used as it is.
"""

import os
from typing import Any

import hiredis
from redis.exceptions import ReadOnlyError, ResponseError

_HOT = frozenset({"EVALSHA", "LRANGE"})  # redis-py does not rework their replies.
_MOST_IDLE = 16


class Direct:
    def __init__(self, client: Any) -> None:
        self._client = client
        self._pid = os.getpid()
        self._idle: list[Any] = []

    def execute_command(self, *command: Any, **options: Any) -> Any:
        if command[0] not in _HOT:
            return self._client.execute_command(*command, **options)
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
