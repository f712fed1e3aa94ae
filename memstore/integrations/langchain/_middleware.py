"""The hooks that `create_agent` calls."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar
from uuid import UUID

from langchain.agents.middleware import AgentMiddleware, AgentState, ModelRequest, ModelResponse
from langchain.agents.middleware.types import ToolCallRequest
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.config import get_config
from langgraph.runtime import Runtime
from langgraph.types import Command

from memstore import AsyncMemStore, AsyncSession, InvalidArgument, MemStore, Policy, Session
from memstore._ops.handle import Handle
from memstore._store.drivers import Driver
from memstore._store.effects import Op
from memstore.integrations._threads import as_async
from memstore.integrations.langchain import _conversation
from memstore.integrations.langchain._translate import NOTE

T = TypeVar("T")
_Outcome = ToolMessage | Command[Any]


class MemStoreMiddleware(AgentMiddleware[AgentState[Any], Any, Any]):
    """Records an agent's conversation in a session, and sends the model that session's context.

    Given a store, the session is the one named by each run's `thread_id`, with `agent` and `policy` as
    in `MemStore.session`. Given a session, every run uses that one. A blocking store serves both
    `invoke` and `ainvoke`. Put it last among the middleware, where it sees the final prompt and tools.
    """

    def __init__(
        self,
        source: MemStore | AsyncMemStore | Session | AsyncSession,
        *,
        agent: str | None = None,
        policy: Policy | None = None,
    ) -> None:
        if isinstance(source, MemStore | AsyncMemStore):
            self._template = source.session(agent=agent, policy=policy)._handle
            self._by_thread = True
        elif not isinstance(source, Session | AsyncSession):
            raise InvalidArgument(
                f"MemStoreMiddleware takes a store or a session, not a {type(source).__name__}"
            )
        elif agent is not None or policy is not None:
            raise InvalidArgument("a session has its own agent and policy; give them to store.session()")
        else:
            self._template, self._by_thread = source._handle, False
        self._driver, self._arun = source._driver, as_async(source._driver).run

    def _handle(self) -> Handle:
        like = self._template
        if not self._by_thread:
            return like
        thread = get_config().get("configurable", {}).get("thread_id")
        if thread is None:
            raise InvalidArgument(
                'the run names no session; pass config={"configurable": {"thread_id": ID}}, '
                "or give MemStoreMiddleware a session"
            )
        session_id = str(thread) if isinstance(thread, int | UUID) else thread
        return Handle(like.backend, session_id, like.agent, like.policy)

    def _run(self, op: Op[T]) -> T:
        if not isinstance(self._driver, Driver):
            raise InvalidArgument(
                "an AsyncMemStore serves only ainvoke and astream; use those, or a MemStore"
            )
        return self._driver.run(op)

    # A reply is recorded at the step after it, once other middleware has retried, edited or approved it.
    def _record(self, state: Any) -> Op[None]:
        return _conversation.record(self._handle(), state["messages"])

    def _prepare(self, request: ModelRequest[Any]) -> Op[_conversation.Request]:
        handle = self._handle()
        yield from _conversation.record(handle, request.state["messages"])
        return (yield from _conversation.request(handle, request.system_message, request.tools))

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        """Record what is new, and call the model with the session's context."""
        system, messages, note = self._run(self._prepare(request))
        return _noted(handler(request.override(system_message=system, messages=messages)), note)

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ModelResponse[Any]:
        """`wrap_model_call` for asyncio."""
        system, messages, note = await self._arun(self._prepare(request))
        return _noted(await handler(request.override(system_message=system, messages=messages)), note)

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], _Outcome]
    ) -> _Outcome:
        """Record the call before it runs, so that a crash cannot hide it."""
        self._run(self._record(request.state))
        return handler(request)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[_Outcome]]
    ) -> _Outcome:
        """`wrap_tool_call` for asyncio."""
        await self._arun(self._record(request.state))
        return await handler(request)

    def after_agent(self, state: AgentState[Any], runtime: Runtime[Any]) -> None:
        """Record the end of the run."""
        self._run(self._record(state))

    async def aafter_agent(self, state: AgentState[Any], runtime: Runtime[Any]) -> None:
        """`after_agent` for asyncio."""
        await self._arun(self._record(state))


def _noted(response: ModelResponse[Any], note: dict[str, Any]) -> ModelResponse[Any]:
    for message in response.result:
        if isinstance(message, AIMessage):
            message.response_metadata[NOTE] = note
            break
    return response
