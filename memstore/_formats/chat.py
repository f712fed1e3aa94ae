"""OpenAI's chat messages, and ShareGPT's, as Anthropic's."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from memstore._errors import InvalidMessage
from memstore._messages.blocks import Block, Message, text_block
from memstore._messages.text import json_text
from memstore._messages.validate import to_json

_ROLES = {"developer": "system", "human": "user", "gpt": "assistant", "ai": "assistant"}
_OWN_FIELDS = frozenset({"tool_calls", "function_call", "refusal"})
_DATA_URL = re.compile(r"data:([^;,]+)[^,]*;base64,")


def from_openai(messages: Iterable[Mapping[str, Any]]) -> Iterator[Message]:
    """One Anthropic message for each. A message that is already Anthropic's passes unchanged."""
    for number, message in enumerate(messages, 1):
        yield to_anthropic(message, f"message {number}")


def to_anthropic(message: Mapping[str, Any], where: str) -> Message:
    if "role" not in message and "from" in message:
        message = {"role": message["from"], "content": message.get("value")}
    role, content = message.get("role"), message.get("content")
    if not isinstance(role, str):
        return dict(message)
    role = role.strip().lower()
    role = _ROLES.get(role, role)
    if isinstance(content, list):
        content = [_block(part, where) for part in content]

    if role in ("tool", "function"):
        call_id = message.get("tool_call_id") or message.get("name")
        if not call_id:
            raise InvalidMessage(f"{where} is a tool's result with no tool_call_id; add its call's id")
        content = content if _is_blocks(content) else json_text("" if content is None else content)
        return {
            "role": "user",
            "content": [{"type": "tool_result", "tool_use_id": call_id, "content": content}],
        }
    if role == "assistant" and (_OWN_FIELDS & message.keys() or message.get("content", "") is None):
        return {"role": role, "content": _reply(message, content, where)}
    return {**message, "role": role} | ({} if content is None else {"content": content})


def _is_blocks(content: Any) -> bool:
    return isinstance(content, list) and all(isinstance(part, dict) and "type" in part for part in content)


def _reply(message: Mapping[str, Any], content: Any, where: str) -> Any:
    content = content or message.get("refusal") or ""
    calls = message.get("tool_calls") or []
    if not calls and message.get("function_call"):
        calls = [{"function": message["function_call"]}]
    if not isinstance(calls, list):
        raise InvalidMessage(f"{where} has tool_calls that are not a list")
    if not calls:
        return content
    said = content if isinstance(content, list) else [text_block(json_text(content))] if content else []
    return [*said, *(_call(call, where) for call in calls)]


def _call(call: Any, where: str) -> Block:
    function = (call.get("function") or call.get("custom")) if isinstance(call, dict) else None
    if not isinstance(function, dict) or not function.get("name"):
        raise InvalidMessage(f'{where} has a tool call without {{"function": {{"name": ...}}}}')
    name, arguments = function["name"], function.get("arguments", function.get("input"))
    # The older function calls have no id, and their results name the function.
    return {"type": "tool_use", "id": call.get("id") or name, "name": name, "input": call_input(arguments)}


def call_input(arguments: Any) -> Any:
    """A call's arguments, as JSON text or a value, as its `input`. Broken ones are kept as text."""
    try:
        parsed, _ = to_json(json.loads(arguments or "{}") if isinstance(arguments, str) else arguments, "")
    except (ValueError, RecursionError):
        parsed = arguments
    return parsed if isinstance(parsed, dict) else {} if parsed is None else {"arguments": arguments}


def _block(part: Any, where: str) -> Any:
    kind = part.get("type") if isinstance(part, dict) else None
    if kind in ("refusal", "input_text", "output_text"):
        return text_block(part.get("text") or part.get("refusal") or "")
    if kind not in ("image_url", "file", "input_audio"):
        return part
    given = part.get(kind)
    url = (given.get("url") or given.get("file_data")) if isinstance(given, dict) else given
    if not isinstance(url, str):
        raise InvalidMessage(
            f"{where} has a part of type {kind} that Claude cannot be sent; replace it with text"
        )
    return {"type": "image" if kind == "image_url" else "document", "source": source_of(url)}


def source_of(url: str) -> dict[str, str]:
    """The `source` of an image or document block, from a URL or a `data:` URL."""
    if found := _DATA_URL.match(url):
        return {"type": "base64", "media_type": found[1], "data": url[found.end() :]}
    return {"type": "url", "url": url}
