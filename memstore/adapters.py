"""What an adapter for an agent framework needs, beside the methods of a session."""

from collections.abc import Mapping
from typing import Any, overload
from urllib.parse import unquote

from memstore._clients.aio import AsyncSession, AsyncTurn
from memstore._clients.blocking import Session, Turn
from memstore._context.seen import seen_item
from memstore._formats.chat import call_input, source_of
from memstore._formats.responses import from_responses
from memstore._messages import text
from memstore._messages.blocks import Message
from memstore._messages.validate import Translated, decode, to_json
from memstore._redis.drivers import ThreadedDriver
from memstore._redis.rows import Row
from memstore._values import Entry

__all__ = [
    "Translated",
    "as_json",
    "call_input",
    "for_asyncio",
    "from_responses",
    "owner_of",
    "seen_by",
    "source_of",
    "text_of",
]


def as_json(value: object, what: str) -> Any:
    """A copy of `value` as memstore would store it. If it cannot, `InvalidMessage` calls it `what`."""
    return to_json(value, what)[0]


def text_of(message: Mapping[str, Any]) -> str:
    """All that a reader could see in a message, calls and results included, as search and summaries do."""
    return text.text_of(message)


def owner_of(session: Session | AsyncSession) -> str | None:
    """The name of the owner that gave this handle, or None if a store did. It asks Redis nothing."""
    return session._handle.owner and unquote(session._handle.owner)


def seen_by(entry: Entry, agent: str | None, native: str) -> tuple[Message, dict[str, Any] | None] | None:
    """One entry as `context(native=...)` would give it to `agent`, unclipped: a message and a native item.

    None if that agent sees nothing of it, as with another's mail.
    """
    given = {name: getattr(entry, name) for name in Row.__struct_fields__ if hasattr(entry, name)}
    item, _ = seen_item(Row(total=0, id="", aside=[()] if entry.set_aside else None, **given), agent, native)
    return (
        (to_json(item.message, "the entry")[0], decode(item.native) if item.native else None)
        if item
        else None
    )


@overload
def for_asyncio(handle: Session | AsyncSession) -> AsyncSession: ...
@overload
def for_asyncio(handle: Turn | AsyncTurn) -> AsyncTurn: ...
def for_asyncio(handle: Session | AsyncSession | Turn | AsyncTurn) -> AsyncSession | AsyncTurn:
    """The same session or turn with asyncio's methods. One from a blocking store serves any event loop."""
    if isinstance(handle, Session):
        return AsyncSession(handle._handle, ThreadedDriver(handle._driver))
    return AsyncTurn(handle._state, ThreadedDriver(handle._driver)) if isinstance(handle, Turn) else handle
