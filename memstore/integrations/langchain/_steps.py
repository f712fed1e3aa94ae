"""Lets one generator serve LangChain's blocking and its asyncio hooks."""

from collections.abc import AsyncIterator, Generator, Iterator
from typing import Any, TypeAlias, TypeVar, cast

T = TypeVar("T")

Steps: TypeAlias = Generator[Any, Any, T]
"""Yields what a session's method returned, and is sent it back: awaited, and an iterator as a list."""


def run(steps: Steps[T]) -> T:
    try:
        given = next(steps)
        while True:
            try:
                answer = list(given) if isinstance(given, Iterator) else given
            except Exception as error:
                given = steps.throw(error)
            else:
                given = steps.send(answer)
    except StopIteration as done:
        return cast(T, done.value)


async def run_async(steps: Steps[T]) -> T:
    try:
        given = next(steps)
        while True:
            try:
                answer = [each async for each in given] if isinstance(given, AsyncIterator) else await given
            except Exception as error:
                given = steps.throw(error)
            else:
                given = steps.send(answer)
    except StopIteration as done:
        return cast(T, done.value)
