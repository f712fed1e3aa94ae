"""One event loop for a whole process, on which blocking code waits for what is async.

An async summariser may share a client between its calls, whose connections belong to one loop.
"""

import asyncio
import inspect
import threading
from collections.abc import Awaitable
from typing import TypeVar

from memstore._forks import PerProcess

T = TypeVar("T")

_loops: PerProcess[dict[None, asyncio.AbstractEventLoop]] = PerProcess(dict)


def _loop() -> asyncio.AbstractEventLoop:
    if not (started := _loops.get()):
        if started.setdefault(None, new := asyncio.new_event_loop()) is new:
            threading.Thread(target=new.run_forever, name="memstore-loop", daemon=True).start()
        else:
            new.close()
    return started[None]


def settled(result: T | Awaitable[T]) -> T:
    """What a function gave, after waiting for it if the function is async."""
    return _wait_for(result) if inspect.isawaitable(result) else result


def _wait_for(awaitable: Awaitable[T]) -> T:
    async def outcome() -> tuple[T] | BaseException:
        try:
            return (await awaitable,)
        except BaseException as error:  # Such as SystemExit, which would end the loop.
            return error

    running = asyncio.run_coroutine_threadsafe(outcome(), _loop())
    try:
        result = running.result()
    finally:
        running.cancel()
    if isinstance(result, BaseException):
        raise result
    return result[0]
