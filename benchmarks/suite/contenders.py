"""Each library behind one small interface. Messages are turned into its own types before any clock starts."""

import asyncio
from collections.abc import Sequence
from contextlib import closing
from time import perf_counter
from typing import Any, NamedTuple
from uuid import uuid4

import msgspec
import redis

from benchmarks.suite.messages import Message
from memstore import AsyncMemStore, MemStore, Policy, Session
from memstore._forks import PerProcess
from memstore._redis.writers import Trails
from memstore._sessions.cache import Cache

ROOMY = Policy(context_tokens=200_000, compact_at_tokens=180_000)
"""A budget that holds 500 messages whole."""


class Step(NamedTuple):
    seconds: float
    messages: int
    """How many the context held."""


def timed_step(session: Session, prompt: Message, reply: Message) -> Step:
    start = perf_counter()
    session.append(prompt)
    held = len(session.context().messages)
    session.append(reply)
    return Step(perf_counter() - start, held)


class Contender:
    """Works on one session at a time."""

    name: str
    peer = False

    def __init__(self, url: str) -> None:
        self.url = url

    def open(self, key: str) -> None:
        self.key = key

    def native(self, message: Message) -> Any:
        return message

    def add(self, item: Any) -> Any:
        raise NotImplementedError

    def read(self) -> Any:
        raise NotImplementedError

    def close(self) -> None:
        pass

    def start(self, history: Sequence[Message]) -> None:
        """Move to a new session, and append `history` to it."""
        self.open(uuid4().hex)
        self.fill(history)

    def fill(self, history: Sequence[Message]) -> None:
        for message in history:
            self.append(message)

    def append(self, message: Message) -> float:
        item = self.native(message)
        start = perf_counter()
        self.add(item)
        return perf_counter() - start

    def step(self, prompt: Message, reply: Message) -> Step:
        first, second = self.native(prompt), self.native(reply)
        start = perf_counter()
        self.add(first)
        held = len(self.read())
        self.add(second)
        return Step(perf_counter() - start, held)


class AsyncContender(Contender):
    """`add` and `read` are awaited. The clock runs inside the event loop, so entering it costs nothing."""

    def __init__(self, url: str) -> None:
        super().__init__(url)
        self.loop = asyncio.new_event_loop()

    def append(self, message: Message) -> float:
        async def timed(item: Any) -> float:
            start = perf_counter()
            await self.add(item)
            return perf_counter() - start

        return self.loop.run_until_complete(timed(self.native(message)))

    def step(self, prompt: Message, reply: Message) -> Step:
        async def timed(first: Any, second: Any) -> Step:
            start = perf_counter()
            await self.add(first)
            held = len(await self.read())
            await self.add(second)
            return Step(perf_counter() - start, held)

        return self.loop.run_until_complete(timed(self.native(prompt), self.native(reply)))


class Ours(Contender):
    """Each step has a new handle, as a web request has."""

    name = "memstore"

    def __init__(self, url: str) -> None:
        self.store = MemStore(url)

    def open(self, key: str) -> None:
        self.key, self.session = key, self.store.session(key, policy=ROOMY)

    def add(self, item: Any) -> Any:
        return self.session.append(item)

    def fill(self, history: Sequence[Message]) -> None:
        self.session.append(*history)

    def read(self) -> Any:
        return self.session.context().messages

    def step(self, prompt: Message, reply: Message) -> Step:
        start = perf_counter()
        self.open(self.key)
        held = self.exchange(prompt, reply)
        return Step(perf_counter() - start, held)

    def exchange(self, prompt: Message, reply: Message) -> int:
        return timed_step(self.session, prompt, reply).messages

    def close(self) -> None:
        self.store.close()


class OursCold(Ours):
    """Before each step its store forgets every session, and keeps its connection."""

    name = "memstore, cold"

    def step(self, prompt: Message, reply: Message) -> Step:
        backend = self.store._backend
        backend._cache, backend.redis.trails = (
            PerProcess(lambda: Cache(backend.settings.cache_bytes)),
            Trails(),
        )
        return super().step(prompt, reply)


class OursInTurns(Ours):
    name = "memstore, as a turn"

    def exchange(self, prompt: Message, reply: Message) -> int:
        with self.session.turn(prompt) as turn:
            held = len(turn.context().messages)
            turn.append(reply)
        return held


class OursInColdTurns(OursCold, OursInTurns):
    name = "memstore, as a cold turn"


class OursAsync(AsyncContender):
    name = "memstore, asyncio"

    def __init__(self, url: str) -> None:
        super().__init__(url)
        self.store = AsyncMemStore(url)

    def open(self, key: str) -> None:
        self.key, self.session = key, self.store.session(key, policy=ROOMY)

    def add(self, item: Any) -> Any:
        return self.session.append(item)

    def fill(self, history: Sequence[Message]) -> None:
        self.loop.run_until_complete(self.session.append(*history))

    async def read(self) -> Any:
        return (await self.session.context()).messages

    def step(self, prompt: Message, reply: Message) -> Step:
        start = perf_counter()
        self.open(self.key)
        opening, step = perf_counter() - start, super().step(prompt, reply)
        return step._replace(seconds=opening + step.seconds)

    def close(self) -> None:
        with closing(self.loop):
            self.loop.run_until_complete(self.store.close())


class Bare(Contender):
    name = "bare redis-py"

    def __init__(self, url: str) -> None:
        self.client: Any = redis.Redis.from_url(url)
        self.encode, self.decode = msgspec.json.Encoder().encode, msgspec.json.Decoder().decode

    def add(self, item: Any) -> Any:
        return self.client.rpush(self.key, self.encode(item))

    def read(self) -> Any:
        return list(map(self.decode, self.client.lrange(self.key, 0, -1)))

    def close(self) -> None:
        self.client.close()
