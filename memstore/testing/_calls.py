"""The rules that pair tool calls with their results."""

import re
from collections.abc import Iterator

from memstore.testing._schema import BLOCKS, SERVER_CALLS, Json, as_blocks, is_from_code, is_server_result

_ID = re.compile("^[a-zA-Z0-9_-]+$")
_SERVER_ID = re.compile("^srvtoolu_[a-zA-Z0-9_]+$")
_MAX_NAME_CHARACTERS = 200


def call_errors(messages: list[Json]) -> Iterator[str]:
    yield from _identity_errors(messages)
    yield from _client_errors(messages)
    yield from _server_errors(messages)


def _identity_errors(messages: list[Json]) -> Iterator[str]:
    seen: set[str] = set()
    for n, message in enumerate(messages):
        for m, block in enumerate(as_blocks(message.get("content"))):
            kind = block["type"]
            if kind != "tool_use" and kind not in SERVER_CALLS:
                continue
            path = f"messages.{n}.content.{m}"
            pattern = _SERVER_ID if kind == "server_tool_use" else _ID
            if not pattern.fullmatch(block["id"]):
                yield f"{path}.{kind}.id: String should match pattern '{pattern.pattern}'"
            if len(block["name"]) > _MAX_NAME_CHARACTERS:
                yield f"{path}.{kind}.name: String should have at most {_MAX_NAME_CHARACTERS} characters"
            if not block["name"]:
                yield f"{path}.{kind}.name: String should have at least 1 character"
            if block["id"] in seen:
                yield f"{path}: `tool_use` ids must be unique"
            seen.add(block["id"])


def _client_errors(messages: list[Json]) -> Iterator[str]:
    """Calls may span several assistant messages. Their results may not: some endpoints refuse that."""
    due: dict[str, Json] = {}  # The calls of the assistant turn just read, in order.
    running: set[str] = set()
    calls: dict[str, Json] = {}
    for n, message in enumerate([*messages, {}]):  # Nothing answers the last message's calls.
        blocks = as_blocks(message.get("content"))
        if message.get("role") == "assistant":
            made = {block["id"]: block for block in blocks if block["type"] == "tool_use"}
            due |= made
            calls |= made
            continue
        results = [(m, block) for m, block in enumerate(blocks) if block["type"] == "tool_result"]
        answered: set[str] = set()
        for m, result in results:
            path, call_id = f"messages.{n}.content.{m}", result["tool_use_id"]
            if call_id in answered:
                yield (
                    f"{path}: each tool_use must have a single result. "
                    f"Found multiple `tool_result` blocks with id: {call_id}"
                )
            elif call_id not in due and call_id not in running:
                yield (
                    f"{path}: unexpected `tool_use_id` found in `tool_result` blocks: {call_id}. Each "
                    "`tool_result` block must have a corresponding `tool_use` block in the previous message."
                )
            elif result.get("status") == "running":
                running.add(call_id)
            else:
                running.discard(call_id)
            answered.add(call_id)
            yield from _result_errors(f"{path}.tool_result", result)
            if call_id in calls:
                yield from _mismatch_errors(f"{path}.tool_result", result, calls[call_id])
        if missing := [call_id for call_id in due if call_id not in answered]:
            yield (
                f"messages.{n - 1}: `tool_use` ids were found without `tool_result` blocks immediately "
                f"after: {', '.join(missing)}. Each `tool_use` block must have a corresponding "
                "`tool_result` block in the next message."
            )
        if results and results[-1][0] >= len(results):
            yield (
                f"messages.{n}: Did not find {len(results)} `tool_result` block(s) at the beginning of this "
                "message. Messages following `tool_use` blocks must begin with a matching number of "
                "`tool_result` blocks."
            )
        due.clear()


def _result_errors(path: str, result: Json) -> Iterator[str]:
    if "status" in result:
        if result["status"] not in ("running", "completed", "failed"):
            yield f"{path}.status: Input should be 'running', 'completed' or 'failed'"
        if "is_error" in result:
            yield f"{path}: `status` and `is_error` cannot be sent together"
    kinds = _kinds_in(result)
    if "search_result" in kinds and len(kinds) > 1:
        yield f"{path}: if any block is a `search_result`, all must be"
    if result.get("is_error") or result.get("status") == "failed":
        if not kinds:
            yield f"{path}: content cannot be empty if `is_error` is true"
        if kinds - {"text"}:
            yield f"{path}: all content must be type 'text' if 'is_error' is true"


def _mismatch_errors(path: str, result: Json, call: Json) -> Iterator[str]:
    if result.get("toolset_name") != call.get("toolset_name"):
        yield f"{path}.toolset_name: must match that of the `tool_use` block, {call.get('toolset_name')!r}"
    if is_from_code(call) and _kinds_in(result) - {"text"}:
        yield f"{path}: the result of a call made from code execution may hold only text"


def _kinds_in(result: Json) -> set[str]:
    return {block["type"] for block in as_blocks(result.get("content"))}


def _server_errors(messages: list[Json]) -> Iterator[str]:
    pending: dict[str, tuple[int, Json]] = {}
    for n, message in enumerate(messages):
        for m, block in enumerate(as_blocks(message.get("content"))):
            kind = block["type"]
            if kind in SERVER_CALLS:
                pending[block["id"]] = n, block
            elif message["role"] == "user" and kind != "tool_result":
                yield from (_unanswered(*call) for call in pending.values())
                pending.clear()
            elif is_server_result(block) and not pending.pop(block["tool_use_id"], None) and kind in BLOCKS:
                yield (
                    f"messages.{n}.content.{m}: unexpected `tool_use_id` found in `{kind}` blocks: "
                    f"{block['tool_use_id']}. Each `{kind}` block must have a corresponding "
                    "`server_tool_use` block before it."
                )


def _unanswered(n: int, call: Json) -> str:
    family = "mcp" if call["type"] == "mcp_tool_use" else call["name"].partition("_tool_")[0]
    return (
        f"messages.{n}: `{call['name']}` tool use with id `{call['id']}` was found without a "
        f"corresponding `{family}_tool_result` block"
    )
