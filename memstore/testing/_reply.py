"""A scripted reply, and its forms on the wire: a message, a stream of events or an error."""

import json
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, TypeAlias

from memstore.testing._schema import SERVER_CALLS, Json, as_blocks
from memstore.testing._signing import Prefix, signed_summary
from memstore.testing._usage import content_tokens

Content: TypeAlias = str | Sequence[Mapping[str, Any]]

_DELTA_CHARACTERS = 16
_ID_PREFIXES = {"tool_use": "toolu", "server_tool_use": "srvtoolu", "mcp_tool_use": "mcptoolu"}
_ERRORS = {
    400: ("invalid_request_error", "Invalid request"),
    401: ("authentication_error", "invalid x-api-key"),
    402: ("billing_error", "Payment required"),
    403: ("permission_error", "Permission denied"),
    404: ("not_found_error", "Not found"),
    413: ("request_too_large", "Request too large"),
    429: ("rate_limit_error", "Rate limited"),
    500: ("api_error", "Internal server error"),
    504: ("timeout_error", "Request timed out"),
    529: ("overloaded_error", "Overloaded"),
}


@dataclass(frozen=True)
class Reply:
    """What a `StandIn` does with one request. Times are in seconds.

    Attributes:
        content: Text, or content blocks. Calls without an `id` get one, and thinking blocks are signed.
        stop_reason: By default `tool_use` if there are calls, otherwise `end_turn`.
        delay: The wait before the response starts, in place of the server's own.
        chunk_delay: The wait between the events of a stream.
        status: An HTTP status other than 200 gives the API's error for it, in place of the content.
        error: The message of that error.
        details: Its `details`, such as `{"error_code": "media_download_failed", "paths": [...]}`.
        retry_after: Its `Retry-After` header.
        usage: Fields that replace or add to the reported usage. If one of them counts input tokens,
            the request bypasses the prompt cache.
        disconnect: Drop the connection: halfway through a stream, otherwise before any response.
    """

    content: Content = "Understood."
    _: KW_ONLY
    stop_reason: str | None = None
    delay: float | None = None
    chunk_delay: float = 0
    status: int = 200
    error: str | None = None
    retry_after: float | None = None
    usage: Mapping[str, Any] | None = None
    disconnect: bool = False
    details: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.content, str) and not (
            isinstance(self.content, Sequence)
            and all(isinstance(block, Mapping) and "type" in block for block in self.content)
        ):
            raise TypeError(f"a reply is a string or a list of dicts with a 'type', not {self.content!r}")
        if self.status != 200 and not 400 <= self.status < 600:
            raise ValueError(f"status must be 200, or an error from 400 to 599, not {self.status}")
        if self.status == 200 and (self.error, self.details, self.retry_after) != (None, None, None):
            raise ValueError(
                "error, details and retry_after describe a failure; give a status too, such as 429"
            )


def as_reply(value: Reply | Content) -> Reply:
    return value if isinstance(value, Reply) else Reply(value)


def error_body(reply: Reply) -> Json:
    kind, message = _ERRORS.get(reply.status) or _ERRORS[reply.status // 100 * 100]
    details = {} if reply.details is None else {"details": dict(reply.details)}
    return {"type": "error", "error": {"type": kind, "message": reply.error or message, **details}}


def as_summary(reply: Reply) -> Reply:
    """A reply of plain text, as the API would give it when asked for compaction."""
    if not isinstance(reply.content, str):
        return reply
    return replace(
        reply, content=[signed_summary(reply.content)], stop_reason=reply.stop_reason or "compaction"
    )


def message_body(reply: Reply, *, model: str, prefix: Prefix, usage: Json) -> Json:
    blocks = [dict(block) for block in as_blocks(reply.content)]  # Copies: a Reply may be used again.
    for block in blocks:
        if block["type"] in _ID_PREFIXES:
            block.setdefault("id", _new_id(_ID_PREFIXES[block["type"]]))
            block.setdefault("input", {})
    prefix.sign(blocks)
    has_calls = any(block["type"] == "tool_use" for block in blocks)
    return {
        "id": _new_id("msg"),
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": blocks,
        "stop_reason": reply.stop_reason or ("tool_use" if has_calls else "end_turn"),
        "stop_sequence": None,
        "usage": {**usage, "output_tokens": content_tokens(blocks), **(reply.usage or {})},
    }


def stream_events(message: Json) -> Iterator[Json]:
    usage = message["usage"]
    opening: Json = {**message, "content": [], "stop_reason": None, "usage": {**usage, "output_tokens": 0}}
    yield {"type": "message_start", "message": opening}
    for index, block in enumerate(message["content"]):
        emptied, deltas = _split(block)
        yield {"type": "content_block_start", "index": index, "content_block": {**block, **emptied}}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    ending = {"stop_reason": message["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": ending, "usage": usage}
    yield {"type": "message_stop"}


def _split(block: Json) -> tuple[Json, list[Json]]:
    """The fields of a block that start out empty in a stream, and the deltas that fill them."""
    kind = block["type"]
    if kind == "text":
        return {"text": ""}, _deltas("text_delta", "text", block["text"])
    if kind == "thinking":
        signature = {"type": "signature_delta", "signature": block["signature"]}
        deltas = _deltas("thinking_delta", "thinking", block["thinking"])
        return {"thinking": "", "signature": ""}, [*deltas, signature]
    if kind == "tool_use" or kind in SERVER_CALLS:
        arguments = json.dumps(block["input"], ensure_ascii=False)
        return {"input": {}}, _deltas("input_json_delta", "partial_json", arguments)
    return {}, []


def _deltas(kind: str, field: str, text: str) -> list[Json]:
    starts = range(0, len(text), _DELTA_CHARACTERS)
    return [{"type": kind, field: text[start : start + _DELTA_CHARACTERS]} for start in starts]


def _new_id(prefix: str) -> str:
    return f"{prefix}_{uuid.uuid4().hex[:24]}"
