"""The hooks that `create_agent` calls."""

from collections.abc import Awaitable, Callable
from typing import Any

from langchain.agents.middleware import AgentMiddleware, AgentState, ModelRequest, ModelResponse
from langchain.agents.middleware.types import ToolCallRequest
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.runtime import Runtime, get_runtime
from langgraph.types import Command

from memstore import (
    AsyncMemStore,
    AsyncOwner,
    AsyncSession,
    InvalidArgument,
    MemStore,
    Owner,
    Policy,
    Session,
)
from memstore.adapters import for_asyncio
from memstore.integrations.langchain._conversation import prepare, record
from memstore.integrations.langchain._steps import run, run_async
from memstore.integrations.langchain._subagents import (
    callers_owner,
    calling,
    is_a_callers,
    session_of_this_run,
)
from memstore.integrations.langchain._translate import NOTE

_Outcome = ToolMessage | Command[Any]


class MemStoreMiddleware(AgentMiddleware[AgentState[Any], Any, Any]):
    """Records an agent's conversation in a session, and sends the model that session's context.

    Given a store, the session is the one named by each run's `thread_id`, with `agent` and `policy` as
    in `MemStore.session`. An agent that a tool calls gets a session of its own. Given a session,
    every run uses that one, except that a subagent never uses its caller's, and goes unrecorded instead.
    A blocking store serves both `invoke` and `ainvoke`. Put it last among the middleware, where it sees
    the final prompt and tools.

    `owner` goes with a store. It is a name, or a function that gives the name from each run's `Runtime`.
    An `Owner` may stand for both. Another's thread then raises `SessionNotFound`. A subagent that has a
    store and no `owner` takes its caller's.
    """

    def __init__(
        self,
        source: MemStore | AsyncMemStore | Owner | AsyncOwner | Session | AsyncSession,
        *,
        agent: str | None = None,
        policy: Policy | None = None,
        owner: str | Callable[[Runtime[Any]], str | None] | None = None,
    ) -> None:
        if isinstance(source, MemStore | AsyncMemStore | Owner | AsyncOwner):
            source.session(agent=agent, policy=policy)  # Checks them.
        elif not isinstance(source, Session | AsyncSession):
            raise InvalidArgument(
                f"MemStoreMiddleware takes an owner, a store or a session, not a {type(source).__name__}"
            )
        elif agent is not None or policy is not None:
            raise InvalidArgument("a session has its own agent and policy; give them to store.session()")
        if owner is not None:
            if not isinstance(source, MemStore | AsyncMemStore):
                raise InvalidArgument("owner= goes with a store; leave it out, or give the store itself")
            if not callable(owner):
                source, owner = source.owner(owner), None
        self._source, self._agent, self._policy, self._name_owner = source, agent, policy, owner

    def _owner(self) -> str | None:
        """Of this run. It is asked for at each step, since runs for many owners share this object."""
        if self._name_owner is None:
            return callers_owner()
        if not (isinstance(name := self._name_owner(get_runtime()), str) and name):
            raise InvalidArgument(
                f"the owner function gave {name!r:.80} for this run; it must return the owner's name as a "
                "string, so pass the run what it reads, as in invoke(..., context=...)"
            )
        return name

    def _session(self) -> Session | AsyncSession | None:
        """None for a subagent that was given its caller's session, from which no other can be opened."""
        if isinstance(self._source, Session | AsyncSession):
            return None if is_a_callers(self._source.id) else self._source
        source, (id, origin) = self._source, session_of_this_run()
        if isinstance(source, MemStore | AsyncMemStore) and (owner := self._owner()):
            source = source.owner(owner)
        return source.session(id, agent=self._agent, policy=self._policy, origin=origin)

    def _blocking(self) -> Session | None:
        if isinstance(session := self._session(), AsyncSession):
            raise InvalidArgument(
                "an AsyncMemStore serves only ainvoke and astream; use those, or a MemStore"
            )
        return session

    def _async(self) -> AsyncSession | None:
        session = self._session()
        return None if session is None else for_asyncio(session)

    # A reply is recorded at the step after it, once other middleware has retried, edited or approved it.
    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        """Record what is new, and call the model with the session's context."""
        if (session := self._blocking()) is None:
            return handler(request)
        request, note = run(prepare(session, request))
        return _noted(handler(request), note)

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ModelResponse[Any]:
        """`wrap_model_call` for asyncio."""
        if (session := self._async()) is None:
            return await handler(request)
        request, note = await run_async(prepare(session, request))
        return _noted(await handler(request), note)

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], _Outcome]
    ) -> _Outcome:
        """Record the call before it runs, so that a crash cannot hide it."""
        if (session := self._blocking()) is None:
            return handler(request)
        run(record(session, request.state["messages"]))
        with calling(session, request.tool_call["id"]):
            return handler(request)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[_Outcome]]
    ) -> _Outcome:
        """`wrap_tool_call` for asyncio."""
        if (session := self._async()) is None:
            return await handler(request)
        await run_async(record(session, request.state["messages"]))
        with calling(session, request.tool_call["id"]):
            return await handler(request)

    def after_agent(self, state: AgentState[Any], runtime: Runtime[Any]) -> None:
        """Record the end of the run."""
        if (session := self._blocking()) is not None:
            run(record(session, state["messages"]))

    async def aafter_agent(self, state: AgentState[Any], runtime: Runtime[Any]) -> None:
        """`after_agent` for asyncio."""
        if (session := self._async()) is not None:
            await run_async(record(session, state["messages"]))


def _noted(response: ModelResponse[Any], note: dict[str, Any]) -> ModelResponse[Any]:
    for message in response.result:
        if isinstance(message, AIMessage):
            # A cache of replies gives the same dict to every run.
            message.response_metadata = {**message.response_metadata, NOTE: note}
            break
    return response
