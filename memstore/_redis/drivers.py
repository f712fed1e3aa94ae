"""Runs operations, blocking or under asyncio.

Every error is thrown into the operation, Ctrl-C and cancellation too, so that its cleanup runs.
A driver is given a client. If that is memstore's own, it is also given `connect`, which makes another
for a forked process or a new event loop.
"""

import asyncio
import contextlib
import contextvars
import copy
import inspect
import threading
import time
import weakref
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Generator, Iterator
from typing import Any, TypeVar, cast

from memstore._background import settled
from memstore._errors import InvalidArgument, MemStoreError
from memstore._forks import PerProcess, process_id
from memstore._redis.connection.clients import sentinels_of
from memstore._redis.connection.cluster import is_cluster
from memstore._redis.connection.gates import Place
from memstore._redis.connection.keeper import Keeper, Kept
from memstore._redis.connection.pool import Connections
from memstore._redis.connection.senders import AsyncSender, DirectSender, Sender
from memstore._redis.effects import (
    Abandoned,
    Apart,
    Call,
    Effect,
    Emit,
    Keep,
    Locate,
    Op,
    Pager,
    Send,
    Sleep,
    Start,
    Wait,
    detached,
    handling,
)

T = TypeVar("T")

_cleaning: set[asyncio.Task[None]] = set()  # The event loop holds its tasks only weakly.


def _abandoning(op: Op[None]) -> Op[None]:
    with contextlib.suppress(Abandoned):
        yield from handling(op, None, Abandoned())


class _ProcessConnections(Connections):
    def __init__(self, client: Any, *, owned: bool) -> None:
        super().__init__(client, owned=owned)
        is_plain = not (is_cluster(client) or sentinels_of(client))
        self.sender = DirectSender(client) if owned and is_plain else Sender(client)
        self.keepers: dict[str | None, Keeper] = {}


class Driver:
    def __init__(self, client: Any, connect: Callable[[], Any] | None = None) -> None:
        unused = [client]

        def open_connections() -> _ProcessConnections:
            if connect is None:  # redis-py's pools notice a fork themselves.
                return _ProcessConnections(client, owned=False)
            return _ProcessConnections(unused.pop() if unused else connect(), owned=True)

        self._connections = PerProcess(open_connections)

    def run(self, op: Op[T]) -> T:
        try:
            effect = next(op)
            while True:
                try:
                    answer = self.send(effect) if isinstance(effect, Send) else self._perform(effect)
                except BaseException as error:
                    effect = op.throw(error)
                else:
                    effect = op.send(answer)
        except StopIteration as done:
            return cast(T, done.value)

    def clean_up(self, op: Op[None]) -> None:
        self.run(op)

    def iterate(self, pager: Pager[T]) -> Iterator[T]:
        while (page := self.run(pager())) is not None:
            yield from page

    def stream(self, op: Op[None], first: Op[None] | None = None) -> Generator[Any, None, None]:
        """What `op` emits. `first` is run before it: here at once, and under asyncio at the first read."""
        if first:
            self.run(first)
        return self._emitted(op)

    def _emitted(self, op: Op[None]) -> Generator[Any, None, None]:
        with contextlib.suppress(StopIteration):
            effect = next(op)
            while True:
                try:
                    answer = (yield effect.value) if isinstance(effect, Emit) else self._perform(effect)
                except GeneratorExit:
                    return self.run(_abandoning(op))
                except BaseException as error:
                    effect = op.throw(error)
                else:
                    effect = op.send(answer)

    def close(self) -> None:
        connections = self._connections.get()
        connections.stop_listening()
        if connections.owned:
            self.run(connections.disconnect())

    def send(self, send: Send) -> Any:
        connections = self._connections.get()
        if connections.must_start:
            with Place(connections.starting) as place:
                place.go_in()
                connections.client.initialize()
        with Place(connections.gate_for(send), send.first) as place:
            place.go_in(send.patient)
            return connections.sender.send(send)

    def listen(self, wait: Wait) -> float:
        """Have the waiter rung when there is news. Says for how long it may sleep."""
        if wait.may_listen and (listener := self._connections.get().listen_for(wait.waiter)):
            listening = listener.run(wait.may_listen)
            threading.Thread(target=self.run, args=[listening], name="memstore-listener", daemon=True).start()
        return min(wait.seconds, wait.waiter.poll)

    def locate(self, keys: list[bytes]) -> list[str]:
        return list(map(self._connections.get().server_of, keys))

    def reconnect(self) -> None:
        self.run(self._connections.get().reconnect())

    def _perform(self, effect: Effect) -> Any:
        if isinstance(effect, Send):
            return self.send(effect)
        if isinstance(effect, Call):
            return settled(effect.function())
        if isinstance(effect, Apart):
            return detached(effect.function).result(effect.seconds) if effect.seconds else effect.function()
        if isinstance(effect, Start):
            run = contextvars.copy_context().run
            threading.Thread(target=run, args=[effect.function], name="memstore-model", daemon=True).start()
            return lambda: None
        if isinstance(effect, Keep):
            self._keeper_of(effect).add(kept := Kept(effect), effect.interval)
            return kept.stop
        if isinstance(effect, Wait):
            return effect.waiter.wait(self.listen(effect))
        if isinstance(effect, Sleep):
            return time.sleep(effect.seconds)
        return self.locate(effect.keys) if isinstance(effect, Locate) else self.reconnect()

    def _keeper_of(self, keep: Keep) -> Keeper:
        connections = self._connections.get()
        server, keepers = connections.server_of(keep.key) if keep.is_lease else None, connections.keepers
        return keepers.get(server) or keepers.setdefault(server, Keeper(self.run, self._keeper_of))


class BaseAsyncDriver:
    """Runs operations in an event loop. A subclass says how to reach Redis from there."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[None]] = set()  # The event loop holds its tasks only weakly.

    async def run(self, op: Op[T]) -> T:
        try:
            effect = next(op)
            while True:
                try:
                    answer = await self._perform(effect)
                except BaseException as error:
                    effect = op.throw(error)
                else:
                    effect = op.send(answer)
        except StopIteration as done:
            return cast(T, done.value)

    async def clean_up(self, op: Op[None]) -> None:
        """If this is cancelled, `op` goes on by itself. Under anyio, and so FastAPI, every await is."""
        task = asyncio.create_task(self.run(op))
        _cleaning.add(task)
        task.add_done_callback(_cleaning.discard)
        await asyncio.shield(task)

    async def iterate(self, pager: Pager[T]) -> AsyncIterator[T]:
        while (page := await self.run(pager())) is not None:
            for item in page:
                yield item

    async def stream(self, op: Op[None], first: Op[None] | None = None) -> AsyncGenerator[Any, None]:
        if first:
            await self.run(first)
        with contextlib.suppress(StopIteration):
            effect = next(op)
            while True:
                try:
                    answer = (yield effect.value) if isinstance(effect, Emit) else await self._perform(effect)
                except Exception as error:
                    effect = op.throw(error)
                except BaseException:
                    await self.clean_up(_abandoning(op))
                    raise
                else:
                    effect = op.send(answer)

    async def _perform(self, effect: Effect) -> Any:
        if isinstance(effect, Send):
            return await _heeding_cancellation(self._send(effect))
        if isinstance(effect, Call):
            result = effect.function() if effect.inline else await asyncio.to_thread(effect.function)
            return await result if inspect.isawaitable(result) else result
        if isinstance(effect, Apart):
            return await asyncio.wait_for(asyncio.wrap_future(detached(effect.function)), effect.seconds)
        if isinstance(effect, Start):
            return self._start(effect.function(), "memstore-model").cancel
        if isinstance(effect, Keep):
            return self._start(self._keep(effect), "memstore-lease").cancel
        if isinstance(effect, Wait):
            return await effect.waiter.wait_async(await self._listen(effect))
        if isinstance(effect, Sleep):
            return await asyncio.sleep(effect.seconds)
        return await (self._locate(effect.keys) if isinstance(effect, Locate) else self._reconnect())

    def _start(self, work: Any, name: str) -> asyncio.Task[None]:
        self._tasks.add(task := asyncio.create_task(work, name=name))
        task.add_done_callback(self._tasks.discard)
        return task

    async def _keep(self, keep: Keep) -> None:
        seconds: float | None = keep.interval
        while seconds is not None:
            await asyncio.sleep(seconds)
            try:
                seconds = keep.interval if await self.run(keep.renew()) else None
            except MemStoreError:
                seconds = keep.after_a_failure

    async def _send(self, send: Send) -> Any:
        raise NotImplementedError

    async def _listen(self, wait: Wait) -> float:
        raise NotImplementedError

    async def _locate(self, keys: list[bytes]) -> list[str]:
        raise NotImplementedError

    async def _reconnect(self) -> None:
        raise NotImplementedError


async def _heeding_cancellation(sending: Awaitable[T]) -> T:
    """redis-py sends through `asyncio.wait_for`, which on Python 3.11 can swallow a cancellation."""
    task: Any = asyncio.current_task()
    cancellations = task.cancelling()
    answer = await sending
    if task.cancelling() > cancellations:
        raise asyncio.CancelledError
    return answer


class _LoopConnections(Connections):
    def __init__(self, client: Any, *, owned: bool) -> None:
        super().__init__(client, owned=owned)
        self.sender = AsyncSender(client)
        self.listening: weakref.WeakSet[asyncio.Task[None]] = weakref.WeakSet()
        self.closer: AsyncGenerator[None, None] | None = None

    async def close(self, *, disconnect: bool) -> None:
        self.stop_listening()
        if running := [task for task in self.listening if task.cancel()]:
            await asyncio.wait(running)
        if disconnect:
            await BaseAsyncDriver().run(self.disconnect())


class AsyncDriver(BaseAsyncDriver):
    """asyncio's sockets belong to the loop that opened them, so each loop has its own connections."""

    def __init__(self, client: Any, connect: Callable[[], Any] | None = None) -> None:
        super().__init__()
        self._client, self._connect = client, connect
        self._open: dict[tuple[int, asyncio.AbstractEventLoop], _LoopConnections] = {}
        self._abandoned: list[Any] = []

    async def close(self) -> None:
        if connections := self._open.get((process_id(), asyncio.get_running_loop())):
            await connections.close(disconnect=connections.owned)

    async def _here(self) -> _LoopConnections:
        here = process_id(), asyncio.get_running_loop()
        if connections := self._open.get(here):
            return connections
        for pid, loop in list(self._open):
            if self._connect is None:
                self._take_the_client_from(pid, loop)
            elif pid == here[0] and loop.is_closed():  # A parent's are kept, as in `PerProcess`.
                self._open.pop((pid, loop), None)
        client = self._connect() if self._connect else self._client
        connections = self._open[here] = _LoopConnections(client, owned=bool(self._connect))
        connections.closer = _closing_with_the_loop(weakref.ref(self), here, connections)
        await anext(connections.closer)
        return connections

    def _take_the_client_from(self, pid: int, loop: asyncio.AbstractEventLoop) -> None:
        """The caller's one client still has connections that belong to that loop."""
        is_bound = is_cluster(self._client) or getattr(self._client, "single_connection_client", False)
        if is_bound or (pid == process_id() and loop.is_running()):
            raise InvalidArgument(
                "this store's asyncio Redis client is in use by another event loop, so nothing was sent; "
                "give AsyncMemStore a URL, or make a client and a store for each loop"
            )
        clients = [self._client, *getattr(sentinels_of(self._client), "sentinels", ())]
        pools = [client.connection_pool for client in clients]
        connections = self._open.pop((pid, loop))
        if pid != process_id():
            self._abandoned += [connections, *map(copy.copy, pools)]
        for pool in pools:
            pool.reset()

    async def _send(self, send: Send) -> Any:
        connections = await self._here()
        if connections.must_start:
            with Place(connections.starting) as place:
                await place.go_in_async()
                await connections.client.initialize()
        with Place(connections.gate_for(send), send.first) as place:
            await place.go_in_async(send.patient)
            return await connections.sender.send(send)

    async def _listen(self, wait: Wait) -> float:
        connections = await self._here()
        if wait.may_listen and (listener := connections.listen_for(wait.waiter)):
            connections.listening.add(
                self._start(self.run(listener.run(wait.may_listen)), "memstore-listener")
            )
        return min(wait.seconds, wait.waiter.poll)

    async def _locate(self, keys: list[bytes]) -> list[str]:
        return list(map((await self._here()).server_of, keys))

    async def _reconnect(self) -> None:
        await self.run((await self._here()).reconnect())


async def _closing_with_the_loop(
    driver: "weakref.ref[AsyncDriver]",
    here: tuple[int, asyncio.AbstractEventLoop],
    connections: _LoopConnections,
) -> AsyncGenerator[None, None]:
    """A loop closes its generators as it ends, and when they are collected. asyncio has no other hook."""
    try:
        yield
    finally:
        is_current = (alive := driver()) is not None and alive._open.get(here) is connections
        if alive and is_current:
            del alive._open[here]
        if here[0] == process_id():
            with contextlib.suppress(Exception):  # Nobody is left to tell.
                await connections.close(disconnect=connections.owned or is_current)


class ThreadedDriver(BaseAsyncDriver):
    """Lets asyncio use a blocking store. Only each command goes to a thread, so a cancelled operation still
    stops and cleans up."""

    def __init__(self, driver: Driver) -> None:
        super().__init__()
        self._driver = driver

    async def _send(self, send: Send) -> Any:
        return await asyncio.to_thread(self._driver.send, send)

    async def _listen(self, wait: Wait) -> float:
        return self._driver.listen(wait)

    async def _locate(self, keys: list[bytes]) -> list[str]:
        return self._driver.locate(keys)

    async def _reconnect(self) -> None:
        await asyncio.to_thread(self._driver.reconnect)
