"""The steps of a turn and of the tool loop that differ between blocking and asyncio code."""

import asyncio
import contextvars
import inspect
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from memstore._errors import InvalidArgument
from memstore._messages.blocks import Block
from memstore._redis.drivers import BaseAsyncDriver, Driver
from memstore._redis.effects import Op
from memstore._turns.asking import Incoming
from memstore._turns.tools import MOST_THREADS, drained


def check_client(client: Any, *, is_async: bool) -> None:
    """A wrapper or a mock is taken on trust."""
    kind = type(client)
    is_other_kind = kind.__module__.startswith("anthropic") and kind.__name__.startswith("Async") != is_async
    if is_other_kind or not hasattr(client, "messages"):
        wanted = "anthropic.AsyncAnthropic" if is_async else "anthropic.Anthropic"
        fix = "; with openai, take a turn() and send its context().to_openai()" * hasattr(client, "chat")
        raise InvalidArgument(f"client must be like {wanted}, not a {kind.__name__}{fix}")


class BlockingSteps:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver

    def ask(self, messages: Any, request: dict[str, Any], pieces: str | None, incoming: Incoming) -> None:
        try:
            if pieces is None:
                return incoming.end(messages.create(**request))
            with messages.stream(**request) as stream:
                # `text_stream` is silent during thinking and a tool's input, but may be all that a mock has.
                has_events = pieces == "all" or type(stream).__module__.startswith("anthropic")
                for piece in stream if has_events else stream.text_stream:
                    if incoming.is_unwanted:
                        return None
                    _take(piece, pieces, stream, incoming)
                reply = _finished(stream.get_final_message())
            return incoming.end(reply)
        except BaseException as error:
            return incoming.end(error=error)

    def use_tool(self, tool: Any, arguments: object) -> Any:
        outcome = tool.call(arguments)
        return drained(asyncio.run(outcome) if inspect.iscoroutine(outcome) else outcome)

    def run_all(self, jobs: list[Op[Block]]) -> list[Block]:
        if len(jobs) <= 1:  # In this thread, so that Ctrl-C reaches the tool.
            return list(map(self._driver.run, jobs))
        pool = ThreadPoolExecutor(MOST_THREADS, "memstore-tool")
        try:
            running = [pool.submit(contextvars.copy_context().run, self._driver.run, job) for job in jobs]
            return [each.result() for each in running]
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def run_to_the_end(self, jobs: list[Op[Block]]) -> list[Block]:
        return self.run_all(jobs)

    def finish(self) -> None:
        """Only Ctrl-C cuts blocking jobs short, and that is not kept waiting."""


class AsyncSteps:
    def __init__(self, driver: BaseAsyncDriver) -> None:
        self._driver = driver
        self._lasting: list[asyncio.Task[Block]] = []

    async def ask(
        self, messages: Any, request: dict[str, Any], pieces: str | None, incoming: Incoming
    ) -> None:
        try:
            if pieces is None:
                return incoming.end(await messages.create(**request))
            async with messages.stream(**request) as stream:
                async for piece in stream.text_stream if pieces == "text" else stream:
                    _take(piece, pieces, stream, incoming)
                reply = _finished(await stream.get_final_message())
            return incoming.end(reply)
        except BaseException as error:
            return incoming.end(error=error)

    async def use_tool(self, tool: Any, arguments: object) -> Any:
        if inspect.iscoroutinefunction(tool.call):
            return drained(await tool.call(arguments))
        return await asyncio.to_thread(lambda: drained(tool.call(arguments)))

    async def run_all(self, jobs: list[Op[Block]]) -> list[Block]:
        running = [asyncio.create_task(self._driver.run(job)) for job in jobs]
        try:
            return await asyncio.gather(*running)
        finally:
            for task in running:
                task.cancel()

    async def run_to_the_end(self, jobs: list[Op[Block]]) -> list[Block]:
        """If this is cancelled the jobs go on, and `finish` waits for them."""
        self._lasting = [asyncio.create_task(self._driver.run(job)) for job in jobs]
        results = asyncio.gather(*self._lasting)
        results.add_done_callback(lambda done: done.cancelled() or done.exception())  # Or asyncio logs it.
        return await asyncio.shield(results)

    async def finish(self) -> None:
        if running := [task for task in self._lasting if not task.done()]:
            await asyncio.wait(running)


def _take(piece: Any, pieces: str, stream: Any, incoming: Incoming) -> None:
    """`piece` is text, or one of the SDK's events."""
    if incoming.started is None:
        with suppress(AssertionError, AttributeError):  # It has not begun, or is a mock's.
            incoming.started = stream.current_message_snapshot
    if isinstance(piece, str):
        incoming.put("text", piece)
    elif (
        getattr(piece, "replayed", None) is True
    ):  # An earlier response showed it, and `text_stream` skips it.
        return
    elif piece.type == "text" or (piece.type == "thinking" and pieces == "all"):
        incoming.put(piece.type, getattr(piece, piece.type))


def _finished(reply: Any) -> Any:
    """The SDK hands over what it has when a stream is closed early without an error."""
    if reply.stop_reason is None:
        raise ConnectionError("the model's stream ended before its reply did")
    return reply
