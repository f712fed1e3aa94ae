"""What an operation may ask of its driver.

An operation is a generator that does no I/O. It yields one of the requests below, and is sent the
answer or thrown the error. So sync and asyncio share one body.
"""

import contextvars
import threading
from collections.abc import Callable, Generator
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, TypeAlias, TypeVar, cast

from memstore._redis.connection.bells import Waiter

T = TypeVar("T")

Command: TypeAlias = tuple[Any, ...]
Purpose: TypeAlias = Literal["calls", "replicas", "upkeep", "watching"]


@dataclass(slots=True)
class Send:
    """Send commands over one connection, and be answered with their replies. Only `Commands` asks for this.

    The error of a lone command is thrown. Among several, it takes the place of the reply.
    """

    commands: list[Command]
    where: bytes | int | None = None
    """On a Cluster, a key, or the number of a primary. Past the last primary, the answer is None."""
    purpose: Purpose = "calls"
    """Each has connections of its own, so that no kind of traffic can starve another."""
    patient: bool = True
    """If not, it is tried once, and fails at once on a server that is known to hang."""
    first: bool = False
    """Whether it goes to the head of the line for a connection."""
    again: bool = False
    """Whether it has failed before, so that the way to its server may have changed."""


@dataclass(slots=True)
class Locate:
    """Answered with the name of the server that has each key. All are "" unless it is a Cluster."""

    keys: list[bytes]


@dataclass(slots=True)
class Reconnect:
    """Find the primary anew, and use no connection from before."""


@dataclass(slots=True)
class Sleep:
    seconds: float


@dataclass(slots=True)
class Wait:
    """Sleep until there may be news for the waiter, for `seconds` at most. It holds no connection."""

    waiter: Waiter
    seconds: float
    may_listen: "Callable[[], Op[bool]] | None"
    """Whether this user of Redis may subscribe to the waiter's channel. With None, it does not ask to."""


@dataclass(slots=True)
class Call:
    """Run a function that may block, off the event loop. An awaitable result is awaited."""

    function: Callable[[], Any]
    inline: bool = False
    """For a function that is already of the driver's own kind, blocking or async."""


@dataclass(slots=True)
class Apart:
    """Run a function that may hang on the network. It takes no thread of the event loop's executor."""

    function: Callable[[], Any]
    seconds: float | None = None
    """After which it is left behind, and `TimeoutError` is thrown."""


def detached(function: Callable[[], T], name: str = "memstore-archive") -> "Future[T]":
    """Runs it in a thread that can be left behind."""
    outcome: Future[T] = Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result(function())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=[run], name=name, daemon=True).start()
    return outcome


@dataclass(slots=True)
class Start:
    """Run a function of the driver's own kind in a thread or a task. Answered with a way to cancel a task."""

    function: Callable[[], Any]


@dataclass(slots=True)
class Emit:
    """Hand a value to the reader, and go on when that wants another. Only a driver's `stream` takes this."""

    value: Any


class Abandoned(BaseException):
    """Is thrown at `Emit` when the reader has gone. `GeneratorExit` would forbid any cleaning up."""


@dataclass(slots=True)
class Keep:
    """Run `renew` every `interval` seconds until it returns False. Answered with a function that stops it."""

    renew: "Callable[[], Op[bool]]"
    interval: float
    key: bytes
    """The key that it works on. Work on one node of a Cluster never waits for another's."""
    is_lease: bool = True
    """Leases never wait for other work."""

    @property
    def after_a_failure(self) -> float:
        """Redis may be back before a lease runs out, so it is asked again soon."""
        return min(self.interval / 4, 0.5)


Effect: TypeAlias = Send | Locate | Reconnect | Sleep | Wait | Call | Apart | Start | Emit | Keep
Op: TypeAlias = Generator[Effect, Any, T]

Pager: TypeAlias = Callable[[], Op[list[T] | None]]
"""Gives the next page of something long, or None after the last."""


def handling(op: Op[T], handle: Callable[[Any], object] | None, error: BaseException | None = None) -> Op[T]:
    """`op`, with what it emits given to `handle`, or dropped. An `error` is thrown into it first."""
    try:
        effect = op.throw(error) if error else next(op)
        while True:
            try:
                if not isinstance(effect, Emit):
                    answer = yield effect
                else:
                    answer = handle and (yield Call(partial(handle, effect.value), inline=True))
            except GeneratorExit:
                op.close()
                raise
            except BaseException as thrown:
                effect = op.throw(thrown)
            else:
                effect = op.send(answer)
    except StopIteration as done:
        return cast(T, done.value)
