"""The steps of a turn and of the tool loop that differ between blocking and asyncio code."""

import asyncio
import contextvars
import inspect
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from memstore._errors import InvalidArgument
from memstore._messages.blocks import Block
from memstore._redis.drivers import BaseAsyncDriver, Driver
from memstore._turns.tool_loop import ToolLoop, drained, store_outcome
from memstore._turns.turn import TurnState

D = TypeVar("D")

_MOST_THREADS = 16


def check_client(client: Any, *, is_async: bool) -> None:
    """A wrapper or a mock is taken on trust."""
    kind = type(client)
    is_other_kind = kind.__module__.startswith("anthropic") and kind.__name__.startswith("Async") != is_async
    if is_other_kind or not hasattr(client, "messages"):
        wanted = "anthropic.AsyncAnthropic" if is_async else "anthropic.Anthropic"
        raise InvalidArgument(f"client must be like {wanted}, not a {kind.__name__}")


@dataclass
class _Steps(Generic[D]):
    loop: ToolLoop
    turn: TurnState
    driver: D
    on_text: Callable[[str], object] | None


class BlockingSteps(_Steps[Driver]):
    def ask(self, request: dict[str, Any]) -> Any:
        if self.on_text is None:
            return self.loop.messages.create(**request)
        with self.loop.messages.stream(**request) as stream:
            for text in stream.text_stream:
                self.show(text)
            return finished(stream.get_final_message())

    def show(self, text: str) -> None:
        if self.on_text:
            self.on_text(text)

    def run_calls(self, calls: list[Block]) -> None:
        if len(calls) == 1:  # In this thread, so that Ctrl-C reaches the tool.
            return self._run_call(calls[0])
        pool = ThreadPoolExecutor(_MOST_THREADS, "memstore-tool")
        try:
            for running in [
                pool.submit(contextvars.copy_context().run, self._run_call, call) for call in calls
            ]:
                running.result()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _run_call(self, call: Block) -> None:
        try:
            outcome = self.loop.tool_for(call).call(call["input"])
            if inspect.iscoroutine(outcome):
                outcome = asyncio.run(outcome)
            outcome = drained(outcome)
        except Exception as error:
            outcome = error
        self.driver.run(store_outcome(self.turn, call, outcome))


class AsyncSteps(_Steps[BaseAsyncDriver]):
    async def ask(self, request: dict[str, Any]) -> Any:
        if self.on_text is None:
            return await self.loop.messages.create(**request)
        async with self.loop.messages.stream(**request) as stream:
            async for text in stream.text_stream:
                await self.show(text)
            return finished(await stream.get_final_message())

    async def show(self, text: str) -> None:
        if self.on_text and inspect.isawaitable(shown := self.on_text(text)):
            await shown

    async def run_calls(self, calls: list[Block]) -> None:
        running = [asyncio.create_task(self._run_call(call)) for call in calls]
        try:
            await asyncio.gather(*running)
        finally:
            for task in running:
                task.cancel()

    async def _run_call(self, call: Block) -> None:
        try:
            run = self.loop.tool_for(call).call
            if inspect.iscoroutinefunction(run):
                outcome = drained(await run(call["input"]))
            else:
                outcome = await asyncio.to_thread(lambda: drained(run(call["input"])))
        except Exception as error:
            outcome = error
        await self.driver.run(store_outcome(self.turn, call, outcome))


def finished(reply: Any) -> Any:
    """The SDK hands over what it has when a stream is closed early without an error."""
    if reply.stop_reason is None:
        raise ConnectionError("the model's stream ended before its reply did")
    return reply
