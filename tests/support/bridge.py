"""Lets a blocking test drive the asyncio API, on an event loop in another thread."""

import asyncio
import inspect
import threading
from functools import cache

from memstore import AsyncMailbox, AsyncMemStore, AsyncOwner, AsyncSession, AsyncTurn


@cache
def _loop():
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


def _wait(awaitable):
    async def call():
        return await awaitable

    return asyncio.run_coroutine_threadsafe(call(), _loop()).result()


def _iterate(generator):
    try:
        while True:
            yield blocking_facade(_wait(anext(generator)))
    except StopAsyncIteration:
        return
    except GeneratorExit:
        _wait(generator.aclose())
        raise


def blocking_facade(value):
    if isinstance(value, AsyncMemStore | AsyncOwner | AsyncSession | AsyncTurn | AsyncMailbox):
        return _Facade(value)
    if inspect.isawaitable(value):
        return blocking_facade(_wait(value))
    if inspect.isasyncgen(value):
        return _iterate(value)
    if inspect.ismethod(value):
        return lambda *args, **kwargs: blocking_facade(value(*args, **kwargs))
    return value


class _Facade:
    def __init__(self, target):
        self.target = target

    def __getattr__(self, name):
        return blocking_facade(getattr(self.target, name))

    def __enter__(self):
        return blocking_facade(self.target.__aenter__())

    def __exit__(self, *exception):
        return blocking_facade(self.target.__aexit__(*exception))


def client_for(handle, stand_in):
    """The stand-in's SDK client of the same kind as a store or session."""
    return stand_in.async_client() if isinstance(handle, _Facade) else stand_in.client()
