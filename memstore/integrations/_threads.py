"""Lets a framework's asyncio hooks use a blocking store, which any event loop or thread may share."""

import asyncio
from typing import Any

from memstore._store.drivers import AsyncDriver, Driver


class _ThreadedSender:
    def __init__(self, driver: Driver) -> None:
        self._sender = driver._sender

    async def send(self, *command: Any) -> Any:
        return await asyncio.to_thread(self._sender.send, *command)

    async def send_to_node(self, effect: Any) -> Any:
        return await asyncio.to_thread(self._sender.send_to_node, effect)


class _ThreadedDriver(AsyncDriver):
    """Only each command goes to a thread, so a cancelled operation still stops and cleans up."""

    _sender: Any

    def __init__(self, driver: Driver) -> None:
        self._sender = _ThreadedSender(driver)


def as_async(driver: Driver | AsyncDriver) -> AsyncDriver:
    return _ThreadedDriver(driver) if isinstance(driver, Driver) else driver
