"""Recording an agent's state in a session, and asking the session what the model should be sent."""

import contextlib
import secrets
from collections.abc import Sequence
from typing import Any, TypeAlias

from langchain.agents.middleware import ModelRequest
from langchain_core.messages import AIMessage, BaseMessage, SystemMessage

from memstore import AsyncSession, Conflict, Context, Entry, Session, SessionNotFound
from memstore.integrations.langchain._edits import edited_system
from memstore.integrations.langchain._others import Others
from memstore.integrations.langchain._sending import messages_to_send, seqs_in
from memstore.integrations.langchain._steps import Steps
from memstore.integrations.langchain._translate import (
    FORMAT,
    NOTE,
    content_of,
    digest,
    name_in,
    name_of,
    to_entry,
    tool_definition,
)

AnySession: TypeAlias = Session | AsyncSession

_FIRST_PAGE, _LONGEST_PAGE = 4, 1024
_LONGEST_GAP = 16  # Entries that are read for nothing, to spare a round trip.


def _note(session: AnySession, message: BaseMessage) -> dict[str, Any] | None:
    note = message.response_metadata.get(NOTE)
    return note if isinstance(note, dict) and note["receipt"]["session"] == session.id else None


def record(session: AnySession, messages: Sequence[BaseMessage]) -> Steps[None]:
    """Append what follows the newest reply that the session has. Each has a key, so a repeat is harmless.

    Only replies to this session's own contexts count toward its usage. The rest is history from elsewhere.
    """
    recorded, is_made_anew = yield from _recorded(session, messages)
    for message in messages[recorded:]:
        name, note = name_of(message), _note(session, message)
        receipt = note and {"overhead": note.get("overhead"), **note["receipt"]}
        entry = to_entry(message, name, is_counted=note is not None and not is_made_anew)
        with contextlib.suppress(Conflict):  # A reply that was edited after it was stored.
            yield session.append(entry, key=f"{FORMAT}:{digest(name)}", context=receipt)


def _recorded(session: AnySession, messages: Sequence[BaseMessage]) -> Steps[tuple[int, bool]]:
    """How many of the messages come up to the newest reply in the log. One that was undone counts,
    or a checkpointer would bring back what was rewound.

    And whether the log has lost what the replies answered, as when the session has expired since.
    """
    replies: dict[str | None, int] = {
        name_of(m): i for i, m in enumerate(messages) if isinstance(m, AIMessage)
    }
    if not replies:
        return 0, False
    oldest = _note(session, messages[min(replies.values())])
    start, before, limit = max(0, oldest["after"]) if oldest else 0, None, _FIRST_PAGE
    with contextlib.suppress(SessionNotFound):  # Deleted between two pages.
        while page := (
            yield session.history(start=start, before=before, limit=limit, reverse=True, retracted=True)
        ):
            for name in filter(replies.__contains__, map(name_in, page)):
                return replies[name] + 1, False
            before, limit = page[-1].seq, min(8 * limit, _LONGEST_PAGE)
    return 0, before is None


def prepare(
    session: AnySession, request: ModelRequest[Any]
) -> Steps[tuple[ModelRequest[Any], dict[str, Any]]]:
    """Gives the request to send, and a note for its reply, which another process may be the one to store."""
    others = Others(request, name_of)
    yield from record(session, [*request.state["messages"], *others.paused])
    system = request.system_message
    given = content_of(system) if system else None
    context: Context = yield session.context(system=given, tools=list(map(tool_definition, request.tools)))
    messages = messages_to_send(context, (yield from _entries(session, seqs_in(context))), others)
    if context.get("system") != given:  # The log starts with system messages.
        content = edited_system(context.get("system", ""), others.edits.values())
        system = SystemMessage(content if isinstance(content, str) else [*content]) if content else None
    receipt = context.receipt
    note = {"name": secrets.token_urlsafe(9), "after": context.last_seq, "receipt": receipt}
    note["overhead"] = receipt["overhead"]  # Where the first release looks for it.
    return request.override(system_message=system, messages=messages), note


def _entries(session: AnySession, seqs: list[int]) -> Steps[dict[int, Entry]]:
    ranges: list[list[int]] = []
    for seq in seqs:
        if ranges and seq - ranges[-1][1] <= _LONGEST_GAP:
            ranges[-1][1] = seq + 1
        else:
            ranges.append([seq, seq + 1])
    found: dict[int, Entry] = {}
    for start, stop in ranges:
        found |= {
            entry.seq: entry
            for entry in (yield session.history(start=start, before=stop, limit=stop - start))
        }
    return found
