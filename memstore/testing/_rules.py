"""What the Messages API refuses, as far as one request can show it.

The rules come from Anthropic's documentation and from public reports of its errors, not from the
live API. Where they are uncertain, the stricter reading is taken. This package judges the contexts
that memstore builds, so it shares no code with the rest of memstore: a shared mistake would pass.
"""

import json
from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import Any, NamedTuple

from memstore.testing._calls import call_errors
from memstore.testing._documents import citation_errors, document_errors
from memstore.testing._images import image_errors
from memstore.testing._markers import marker_errors
from memstore.testing._refusals import Coded
from memstore.testing._schema import (
    SERVER_CALLS,
    THINKING,
    Json,
    Placed,
    abandoned,
    as_blocks,
    is_server_result,
    is_summary,
    shape_errors,
    walk,
)
from memstore.testing._tools import reference_errors

TOO_LARGE = "Request exceeds the maximum allowed number of bytes."
_MAX_BYTES = 32 * 2**20
_SEAMS = ("compaction", "fallback")  # The server puts these in a reply, not the model.
_MAX_MESSAGES = 100_000
_LONG_WINDOW = 1_000_000
_MAX_PAGES, _MAX_PAGES_IN_LONG_WINDOW = 100, 600


class _Turn(NamedTuple):
    """Consecutive messages of one role, which the API reads as one."""

    role: str
    first: int
    last: int
    blocks: list[Json]
    paths: list[str]


def check_request(
    request: Mapping[str, Any], *, prefill: bool = False, system_messages: bool = False
) -> list[str]:
    """The errors that the Messages API would give for a request; none if it would be accepted.

    `request` holds plain lists and dicts: `messages`, and optionally `system`, `tools`, `thinking`
    and `cache_control`. `prefill` says that the model takes a final assistant message, and
    `system_messages` that it takes `system` messages inside the history.

    A malformed request gets only the errors about its form. Signatures are not verified and tokens
    are not counted; `StandIn` does both.
    """
    errors = form_errors(request) or history_errors(request, prefill=prefill, system_messages=system_messages)
    return [str(error) for error in errors]


def form_errors(request: Mapping[str, Any]) -> list[str]:
    try:
        body = json.dumps(dict(request), ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode()
    except UnicodeEncodeError as error:
        return [
            "The request body is not valid JSON: no low surrogate in string: "
            f"line 1 column {error.start + 1} (char {error.start})"
        ]
    except (TypeError, ValueError, RecursionError) as error:
        return [f"The request body is not valid JSON: {error}"]
    return [TOO_LARGE] if len(body) > _MAX_BYTES else shape_errors(request)


def history_errors(
    request: Mapping[str, Any],
    *,
    prefill: bool,
    system_messages: bool,
    resumed: bool = False,
    context_window: int = 0,
) -> list[str]:
    """Judge a well-formed request. `resumed` vouches that its last message is a paused reply."""
    messages = request["messages"]
    turns, blocks = _turns(messages), list(walk(request))
    # A request for the API's own summary may end on a finished reply.
    paused = resumed or _awaits_server(turns[-1]) or request.get("compaction")
    return [
        *_message_errors(messages),
        *_order_errors(turns, system_messages),
        *_content_errors(blocks),
        *marker_errors(request),
        *_media_errors(blocks, context_window),
        *citation_errors(blocks),
        *_compaction_errors(turns),
        *_fallback_errors(turns),
        *call_errors(messages),
        *reference_errors(request.get("tools") or [], blocks),
        *(() if paused else _ending_errors(turns, prefill)),
        *_thinking_mode_errors(turns, (request.get("thinking") or {}).get("type")),
    ]


def _turns(messages: list[Json]) -> list[_Turn]:
    turns = []
    for role, group in groupby(range(len(messages)), key=lambda n: messages[n]["role"]):
        numbers = list(group)
        turn = _Turn(role, numbers[0], numbers[-1], [], [])
        for n in numbers:
            for m, block in enumerate(as_blocks(messages[n].get("content"))):
                turn.blocks.append(block)
                turn.paths.append(f"messages.{n}.content.{m}")
        turns.append(turn)
    return turns


def _awaits_server(turn: _Turn) -> bool:
    """Whether the server stopped in the middle of this turn, to compact or before running a tool."""
    if turn.blocks and turn.blocks[-1]["type"] == "compaction":
        return True
    calls = {block["id"] for block in turn.blocks if block["type"] in SERVER_CALLS}
    return bool(calls - {block["tool_use_id"] for block in turn.blocks if is_server_result(block)})


def _message_errors(messages: list[Json]) -> Iterator[str]:
    if len(messages) > _MAX_MESSAGES:
        yield f"messages: List should have at most {_MAX_MESSAGES} items, not {len(messages)}"
    for n, message in enumerate(messages):
        is_prefill = n == len(messages) - 1 and message["role"] == "assistant"
        if not (message.get("content") or message.get("output_config") or is_prefill):
            yield (
                f"messages.{n}: all messages must have non-empty content except for the optional final "
                "assistant message"
            )


def _order_errors(turns: list[_Turn], system_messages: bool) -> Iterator[str]:
    if not system_messages and any(turn.role == "system" for turn in turns):
        yield (
            'messages: Unexpected role "system". The Messages API accepts a top-level `system` parameter, '
            'not "system" as an input message role.'
        )
        return
    # A system message that only changes settings may stand anywhere.
    turns = [turn for turn in turns if turn.blocks or turn.role != "system"]
    opens_with_summary = turns and turns[0].blocks and turns[0].blocks[0]["type"] == "compaction"
    if not opens_with_summary and (not turns or turns[0].role != "user"):
        yield 'messages: first message must use the "user" role'
    for index, turn in enumerate(turns[1:], 1):
        if turn.role != "system":
            continue
        before = turns[index - 1]
        if before.role != "user" and not (before.blocks and is_server_result(before.blocks[-1])):
            yield f"messages.{turn.first}: a `system` message must follow a user turn or a server tool result"
        if index + 1 < len(turns) and turns[index + 1].role != "assistant":
            yield f"messages.{turn.last}: a `system` message must be last or be followed by an assistant turn"


def _content_errors(blocks: list[Placed]) -> Iterator[str]:
    for path, block, _ in blocks:
        kind = block["type"]
        if kind == "text" and not block["text"].strip():
            section = path.partition(".")[0]
            if block["text"]:
                yield f"{section}: text content blocks must contain non-whitespace text"
            elif block.get("cache_control") is not None:
                yield f"{path}.text: cache_control cannot be set for empty text blocks"
            else:
                yield f"{section}: text content blocks must be non-empty"
        elif kind == "thinking" and not block["signature"]:
            yield f"{path}: Invalid `signature` in `thinking` block"
        elif kind == "redacted_thinking" and not block["data"]:
            yield f"{path}: Invalid `data` in `redacted_thinking` block"
        elif kind == "compaction" and block.get("content") == "":
            yield f"{path}.compaction.content: String should have at least 1 character"


def _media_errors(blocks: list[Placed], context_window: int) -> list[str]:
    images = [(path, block) for path, block, _ in blocks if block["type"] == "image"]
    documents = [(path, block) for path, block, _ in blocks if block["type"] == "document"]
    max_pages = _MAX_PAGES_IN_LONG_WINDOW if context_window >= _LONG_WINDOW else _MAX_PAGES
    return [*image_errors(images), *document_errors(documents, max_pages)]


def _compaction_errors(turns: list[_Turn]) -> Iterator[str]:
    summaries = sum(is_summary(block) for turn in turns for block in turn.blocks)
    for turn in turns:
        for path, block in zip(turn.paths, turn.blocks, strict=True):
            if block["type"] != "compaction":
                continue
            if not block.get("signature"):
                if turn.role != "assistant":
                    yield f"{path}: `compaction` blocks are not permitted in `{turn.role}` content"
            elif path != "messages.0.content.0":
                text = f"{path}: a signed `compaction` block must be the first block of the conversation"
                yield Coded(text, "compaction_block_misplaced")
            elif summaries > 1:
                text = "messages: a signed `compaction` block must be the only one with content"
                yield Coded(text, "compaction_block_ambiguous")


def _fallback_errors(turns: list[_Turn]) -> Iterator[str]:
    for turn in turns:
        for m in abandoned(turn.blocks):
            kind = turn.blocks[m]["type"]
            yield f"{turn.paths[m]}: a `{kind}` block before the last `fallback` block must be left out"


def _ending_errors(turns: list[_Turn], prefill: bool) -> Iterator[str]:
    latest = next((turn for turn in reversed(turns) if turn.role == "assistant"), None)
    if latest is None:
        return
    ending = latest.blocks[-1] if latest.blocks else {}
    if latest is turns[-1]:
        if not prefill:
            yield (
                "This model does not support assistant message prefill. "
                "The conversation must end with a user message."
            )
        if ending.get("type") == "text" and ending["text"][-1:].isspace():
            yield "messages: final assistant content cannot end with trailing whitespace"
    if ending.get("type") in THINKING:
        yield f"messages.{latest.last}: The final block in an assistant message cannot be `{ending['type']}`."


def _thinking_mode_errors(turns: list[_Turn], mode: object) -> Iterator[str]:
    """With no `thinking` setting neither rule applies, since the default depends on the model."""
    if mode not in ("enabled", "disabled"):
        return
    unfinished: list[tuple[str, str]] = []  # What the assistant has produced since the last prompt.
    for turn in turns:
        kinds = [block["type"] for block in turn.blocks]
        if turn.role == "assistant":
            unfinished += [pair for pair in zip(turn.paths, kinds, strict=True) if pair[1] not in _SEAMS]
        elif turn.role == "user" and any(kind != "tool_result" for kind in kinds):
            unfinished.clear()
    if mode == "disabled":
        for path, kind in unfinished:
            if kind in THINKING:
                yield (
                    f"{path}: When thinking is disabled, an `assistant` message in the final position cannot "
                    "contain `thinking`. To use thinking blocks, enable `thinking` in your request."
                )
    elif unfinished and unfinished[0][1] not in THINKING:
        path, kind = unfinished[0]
        yield (
            f"{path}.type: Expected `thinking` or `redacted_thinking`, but found `{kind}`. When `thinking` "
            "is enabled, a final `assistant` message must start with a thinking block (preceeding the "
            "lastmost set of `tool_use` and `tool_result` blocks)."
        )
