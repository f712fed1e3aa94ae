"""Lets a framework's asyncio hooks use a blocking store, which any event loop or thread may share."""

import asyncio
from typing import Any

from memstore._store.drivers import BaseAsyncDriver, Driver
from memstore._store.effects import Send, Wait


class _ThreadedDriver(BaseAsyncDriver):
    """Only each command goes to a thread, so a cancelled operation still stops and cleans up."""

    def __init__(self, driver: Driver) -> None:
        super().__init__()
        self._driver = driver

    async def _send(self, send: Send) -> Any:
        return await asyncio.to_thread(self._driver.send, send)

    async def _listen(self, wait: Wait) -> float:
        return self._driver.listen(wait)

    async def _reconnect(self) -> None:
        await asyncio.to_thread(self._driver.reconnect)


def as_async(driver: Driver | BaseAsyncDriver) -> BaseAsyncDriver:
    return _ThreadedDriver(driver) if isinstance(driver, Driver) else driver
