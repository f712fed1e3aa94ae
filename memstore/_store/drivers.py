"""Runs operations, blocking or under asyncio.

Every error is thrown into the operation, Ctrl-C and cancellation too, so that its cleanup runs.
"""

import asyncio
import contextlib
import inspect
import os
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import Any, TypeVar, cast

from memstore._errors import MemStoreError
from memstore._store.effects import Call, Command, Keep, OnNode, Op, Pager, Sleep
from memstore._store.senders import AsyncSender, sender_for

T = TypeVar("T")


class Driver:
    def __init__(self, client: Any, *, owned: bool = False) -> None:
        self._sender = sender_for(client, owned=owned)
        self._keeper: _Keeper | None = None

    def run(self, op: Op[T]) -> T:
        try:
            effect = next(op)
            while True:
                try:
                    if isinstance(effect, tuple):
                        answer = self._sender.send(*effect)
                    else:
                        answer = self._perform(effect)
                except BaseException as error:
                    effect = op.throw(error)
                else:
                    effect = op.send(answer)
        except StopIteration as done:
            return cast(T, done.value)

    def iterate(self, pager: Pager[T]) -> Iterator[T]:
        while (page := self.run(pager())) is not None:
            yield from page

    def _perform(self, effect: OnNode | Sleep | Call | Keep) -> Any:
        if isinstance(effect, OnNode):
            return self._sender.send_to_node(effect)
        if isinstance(effect, Sleep):
            return time.sleep(effect.seconds)
        if isinstance(effect, Call):
            result = effect.function()
            return asyncio.run(_awaited(result)) if inspect.isawaitable(result) else result
        if self._keeper is None or self._keeper.pid != os.getpid():
            self._keeper = _Keeper(self.run)
        return self._keeper.add(effect)


async def _awaited(result: Awaitable[T]) -> T:
    return await result


class _Keeper:
    """Renews all of one store's leases on one thread, which lives only while there are any."""

    def __init__(self, run: Callable[[Op[bool]], bool]) -> None:
        self.pid = os.getpid()
        self._run = run
        self._changed = threading.Condition()
        self._due: dict[Keep, float] = {}
        self._wakes_at: float | None = None  # None while there is no thread.

    def add(self, lease: Keep) -> Callable[[], None]:
        with self._changed:
            self._due[lease] = due = time.monotonic() + lease.interval
            if self._wakes_at is None:
                self._wakes_at = due
                threading.Thread(target=self._keep, name="memstore-leases", daemon=True).start()
            elif due < self._wakes_at:
                self._changed.notify()
        return lambda: self._drop(lease)

    def _drop(self, lease: Keep) -> None:
        with self._changed:
            self._due.pop(lease, None)

    def _keep(self) -> None:
        while (lease := self._next_due()) is not None:
            with contextlib.suppress(MemStoreError):  # Redis may be back before the lease runs out.
                if not self._run(lease.renew()):
                    self._drop(lease)

    def _next_due(self) -> Keep | None:
        with self._changed:
            while self._due:
                lease, self._wakes_at = min(self._due.items(), key=lambda item: item[1])
                now = time.monotonic()
                if self._wakes_at <= now:
                    self._due[lease] = now + lease.interval
                    return lease
                self._changed.wait(self._wakes_at - now)
            self._wakes_at = None
            return None


class AsyncDriver:
    def __init__(self, client: Any) -> None:
        self._sender = AsyncSender(client)

    async def run(self, op: Op[T]) -> T:
        try:
            effect = next(op)
            while True:
                try:
                    if isinstance(effect, tuple):
                        answer = await self._send(effect)
                    else:
                        answer = await self._perform(effect)
                except BaseException as error:
                    effect = op.throw(error)
                else:
                    effect = op.send(answer)
        except StopIteration as done:
            return cast(T, done.value)

    async def _send(self, command: Command) -> Any:
        """redis-py sends through `asyncio.wait_for`, which on Python 3.11 can swallow a cancellation."""
        task: Any = asyncio.current_task()
        cancellations = task.cancelling()
        answer = await self._sender.send(*command)
        if task.cancelling() > cancellations:
            raise asyncio.CancelledError
        return answer

    async def iterate(self, pager: Pager[T]) -> AsyncIterator[T]:
        while (page := await self.run(pager())) is not None:
            for item in page:
                yield item

    async def _perform(self, effect: OnNode | Sleep | Call | Keep) -> Any:
        if isinstance(effect, OnNode):
            return await self._sender.send_to_node(effect)
        if isinstance(effect, Sleep):
            return await asyncio.sleep(effect.seconds)
        if isinstance(effect, Call):
            result = effect.function() if effect.inline else await asyncio.to_thread(effect.function)
            return await result if inspect.isawaitable(result) else result
        return asyncio.create_task(self._keep(effect)).cancel

    async def _keep(self, lease: Keep) -> None:
        held = True
        while held:
            await asyncio.sleep(lease.interval)
            with contextlib.suppress(MemStoreError):
                held = await self.run(lease.renew())
