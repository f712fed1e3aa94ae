"""Tells an agent that a tool is running from one that owns the thread, and names its session."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from types import MappingProxyType
from uuid import UUID

from langgraph.config import get_config

from memstore import InvalidArgument
from memstore.adapters import owner_of
from memstore.integrations.langchain._conversation import AnySession
from memstore.integrations.langchain._translate import digest

_LONGEST_ID = 256

_waiting: ContextVar[Mapping[str, str | None]] = ContextVar("memstore_waiting", default=MappingProxyType({}))
"""The ids of the sessions whose agents are waiting for this code, each with the id of its tool call."""
_callers_owner: ContextVar[str | None] = ContextVar("memstore_callers_owner", default=None)


@contextmanager
def calling(session: AnySession, call_id: str | None) -> Iterator[None]:
    """Around a tool, so that an agent which it runs takes the caller's owner, and never its session."""
    token = _waiting.set({**_waiting.get(), session.id: call_id})
    owners_token = _callers_owner.set(owner_of(session) or callers_owner())
    try:
        yield
    finally:
        _callers_owner.reset(owners_token)
        _waiting.reset(token)


def callers_owner() -> str | None:
    """The owner of the nearest agent that is waiting for this code and has one."""
    return _callers_owner.get()


def is_a_callers(session_id: str) -> bool:
    return session_id in _waiting.get()


def session_of_this_run() -> tuple[str, str | None]:
    """Its id and origin. A subagent inherits `thread_id`, so its id is made from LangGraph's namespace too.

    That lists the nodes that are running, each with its task's id: `tools:ID|model:ID`. It starts
    again in a run that is given a thread of its own.
    """
    config = get_config()
    configured, metadata = config.get("configurable", {}), config.get("metadata", {})
    if (thread := configured.get("thread_id")) is None:
        raise InvalidArgument(
            'the run names no session; pass config={"configurable": {"thread_id": ID}}, '
            "or give MemStoreMiddleware a session"
        )
    id = str(thread) if isinstance(thread, int | UUID) else thread
    callers = configured.get("checkpoint_ns", "").split("|")[:-1]
    # A ToolNode of any name marks what it runs. A hand-written one is known only by the usual name.
    by_tool_node = "lc_tool_call_id" in metadata and metadata.get("thread_id", thread) == thread
    in_a_tool = any(by_tool_node or caller.partition(":")[0] == "tools" for caller in callers)
    if not (in_a_tool or is_a_callers(f"{id}")):
        return id, None
    suffix = f"/subagent/{digest([id, callers or _waiting.get()[f'{id}']])}"
    return f"{id}"[: _LONGEST_ID - len(suffix)] + suffix, "subagent"
