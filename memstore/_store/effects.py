"""What an operation may ask of its driver.

An operation is a generator that does no I/O. It yields a Redis command as a tuple, or one of the
requests below, and is sent the answer or thrown the error. So sync and asyncio share one body.
"""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

T = TypeVar("T")


@dataclass(slots=True)
class Sleep:
    seconds: float


@dataclass(slots=True)
class Call:
    """Run a function that may block, off the event loop. An awaitable result is awaited."""

    function: Callable[[], Any]
    inline: bool = False
    """For a function that is already of the driver's own kind, blocking or async."""


@dataclass(slots=True, eq=False)
class Keep:
    """Run `renew` every `interval` seconds until it returns False. Answered with a function that stops it."""

    renew: "Callable[[], Op[bool]]"
    interval: float


Command: TypeAlias = tuple[Any, ...]


@dataclass(slots=True)
class OnNode:
    """Send commands over one connection, and be answered with their replies.

    On a Cluster, `where` is a key, or the number of a primary; past the last, the answer is None.
    """

    where: bytes | int
    commands: list[Command]


Effect: TypeAlias = Command | OnNode | Sleep | Call | Keep
Op: TypeAlias = Generator[Effect, Any, T]

Pager: TypeAlias = Callable[[], Op[list[T] | None]]
"""Gives the next page of something long, or None after the last."""
