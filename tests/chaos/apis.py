"""Runs a process's clients on either API, until SIGTERM.

A client's calls are written once, as coroutines. With the blocking API they never suspend, and each client
runs on a thread.
"""

import asyncio
import contextlib
import inspect
import signal
import threading

from memstore import AsyncMemStore, MemStore


async def done(value):
    return await value if inspect.isawaitable(value) else value


def run_unsuspended(coroutine):
    with contextlib.suppress(StopIteration):
        coroutine.send(None)


async def next_of(events):
    """None at the end."""
    return await anext(events, None) if inspect.isasyncgen(events) else next(events, None)


async def close(events):
    await done(events.aclose() if inspect.isasyncgen(events) else events.close())


def _run_blocking(make_clients, stopping):
    def run(client):
        try:
            run_unsuspended(client.run(stopping))
        finally:
            stopping.set()  # A client that crashes ends the process, which the harness reports.

    with MemStore() as store:
        first, *others = make_clients(store)
        threads = [threading.Thread(target=run, args=(client,)) for client in others]
        for thread in threads:
            thread.start()
        run(first)  # Here, so that no thread but a client's has to wake for signal handlers to run.
        for thread in threads:
            thread.join()


async def _run_asyncio(make_clients, stopping):
    async with AsyncMemStore() as store:
        await asyncio.gather(*(client.run(stopping) for client in make_clients(store)))


def run_clients(options, make_clients):
    stopping = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    print(f"{options.role} started", flush=True)
    if options.api == "asyncio":
        asyncio.run(_run_asyncio(make_clients, stopping))
    else:
        _run_blocking(make_clients, stopping)
