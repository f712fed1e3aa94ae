"""Turns what `watch` tells into server-sent events, with only what the customer may see."""

import json
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from typing import Any

from sse_starlette import ServerSentEvent

from memstore import Entry, Event


async def feed(events: AsyncGenerator[Event, None]) -> AsyncIterator[ServerSentEvent]:
    """A browser that reconnects sends the last `id` back, so any replica can go on from there."""
    async with aclosing(events):
        async for event in events:
            yield ServerSentEvent(json.dumps({"kind": event.kind, **details(event)}), id=event.cursor)


def details(event: Event) -> dict[str, Any]:
    match event.kind:
        case "entry" if event.entry:
            return {"seq": event.entry.seq, "message": shown(event.entry)}
        case "text":
            return {"text": event.text}
        case "retracted":
            return {"start": event.start, "end": event.end}
        case "pending":
            return {"calls": event.calls}
    return {}


def shown(entry: Entry) -> dict[str, Any] | None:
    """Tools' results are stored as the user's messages, but they are for the model alone."""
    content = entry.message["content"]
    blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
    is_result = any(block["type"] == "tool_result" for block in blocks)
    is_late_result = isinstance(entry.meta, dict) and "outcome_of" in entry.meta
    if entry.retracted or entry.redacted or is_result or is_late_result:
        return None
    return {
        "role": entry.message["role"],
        "text": "".join(block["text"] for block in blocks if block["type"] == "text"),
        "calls": [block for block in blocks if block["type"] == "tool_use"],
        "ending": (entry.reply or {}).get("stop_reason"),
    }
