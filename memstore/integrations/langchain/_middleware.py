"""The hooks that `create_agent` calls."""

from collections.abc import Awaitable, Callable
from typing import Any
from uuid import UUID

from langchain.agents.middleware import AgentMiddleware, AgentState, ModelRequest, ModelResponse
from langchain.agents.middleware.types import ToolCallRequest
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.config import get_config
from langgraph.runtime import Runtime
from langgraph.types import Command

from memstore import AsyncMemStore, AsyncSession, InvalidArgument, MemStore, Policy, Session
from memstore.adapters import for_asyncio
from memstore.integrations.langchain._conversation import digest, prepare, record
from memstore.integrations.langchain._steps import run, run_async
from memstore.integrations.langchain._translate import NOTE

_LONGEST_ID = 256
_Outcome = ToolMessage | Command[Any]


class MemStoreMiddleware(AgentMiddleware[AgentState[Any], Any, Any]):
    """Records an agent's conversation in a session, and sends the model that session's context.

    Given a store, the session is the one named by each run's `thread_id`, with `agent` and `policy` as
    in `MemStore.session`. An agent that a tool calls gets a session of its own. Given a session,
    every run uses that one. A blocking store serves both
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
            source.session(agent=agent, policy=policy)  # Checks them.
        elif not isinstance(source, Session | AsyncSession):
            raise InvalidArgument(
                f"MemStoreMiddleware takes a store or a session, not a {type(source).__name__}"
            )
        elif agent is not None or policy is not None:
            raise InvalidArgument("a session has its own agent and policy; give them to store.session()")
        self._source, self._agent, self._policy = source, agent, policy

    def _session(self) -> Session | AsyncSession:
        if isinstance(self._source, Session | AsyncSession):
            return self._source
        id, origin = _session_of_this_run()
        return self._source.session(id, agent=self._agent, policy=self._policy, origin=origin)

    def _blocking(self) -> Session:
        if not isinstance(session := self._session(), Session):
            raise InvalidArgument(
                "an AsyncMemStore serves only ainvoke and astream; use those, or a MemStore"
            )
        return session

    def _async(self) -> AsyncSession:
        return for_asyncio(self._session())

    # A reply is recorded at the step after it, once other middleware has retried, edited or approved it.
    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        """Record what is new, and call the model with the session's context."""
        request, note = run(prepare(self._blocking(), request))
        return _noted(handler(request), note)

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ModelResponse[Any]:
        """`wrap_model_call` for asyncio."""
        request, note = await run_async(prepare(self._async(), request))
        return _noted(await handler(request), note)

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], _Outcome]
    ) -> _Outcome:
        """Record the call before it runs, so that a crash cannot hide it."""
        run(record(self._blocking(), request.state["messages"]))
        return handler(request)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[_Outcome]]
    ) -> _Outcome:
        """`wrap_tool_call` for asyncio."""
        await run_async(record(self._async(), request.state["messages"]))
        return await handler(request)

    def after_agent(self, state: AgentState[Any], runtime: Runtime[Any]) -> None:
        """Record the end of the run."""
        run(record(self._blocking(), state["messages"]))

    async def aafter_agent(self, state: AgentState[Any], runtime: Runtime[Any]) -> None:
        """`after_agent` for asyncio."""
        await run_async(record(self._async(), state["messages"]))


def _session_of_this_run() -> tuple[str, str | None]:
    """Its id and origin. A subagent inherits `thread_id`, and only LangGraph's namespace tells it apart.

    That lists the nodes that are running, each with its task's id: `tools:ID|model:ID`.
    """
    configured = get_config().get("configurable", {})
    if (thread := configured.get("thread_id")) is None:
        raise InvalidArgument(
            'the run names no session; pass config={"configurable": {"thread_id": ID}}, '
            "or give MemStoreMiddleware a session"
        )
    id = str(thread) if isinstance(thread, int | UUID) else thread
    callers = configured.get("checkpoint_ns", "").split("|")[:-1]
    if not any(caller.partition(":")[0] == "tools" for caller in callers):
        return id, None
    suffix = f"/subagent/{digest([id, callers])}"
    return f"{id}"[: _LONGEST_ID - len(suffix)] + suffix, "subagent"


def _noted(response: ModelResponse[Any], note: dict[str, Any]) -> ModelResponse[Any]:
    for message in response.result:
        if isinstance(message, AIMessage):
            message.response_metadata[NOTE] = note
            break
    return response
