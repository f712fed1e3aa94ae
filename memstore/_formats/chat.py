"""Chat Completions' messages, replies and tools, and ShareGPT's messages, as Anthropic's.

What Anthropic's format has no place for stays as an extra field of the message or block. Contexts for Claude
leave those out, and `chat_request.py` sends them back.
"""

import json
import re
from collections.abc import Mapping
from typing import Any

from memstore._errors import InvalidMessage
from memstore._messages.blocks import Block, Message, text_block
from memstore._messages.text import json_text
from memstore._messages.validate import Prepared, prepare, to_json, without_nulls

COMPLETION = "chat.completion"
"""The `object` of an `Entry.reply` that is one."""

_ROLES = {"developer": "system", "human": "user", "gpt": "assistant", "ai": "assistant"}
_OWN_ROLES = ("tool", "function", "developer")
_REPLY_FIELDS = frozenset({"tool_calls", "function_call", "refusal"})
_MEDIA_PARTS = ("image_url", "file", "input_audio")
_STOP_REASONS = {
    "stop": "end_turn",
    "eos": "end_turn",
    "eos_token": "end_turn",
    "length": "max_tokens",
    "tool_calls": "tool_use",
    "function_call": "tool_use",
    "content_filter": "refusal",
}
_DATA_URL = re.compile(r"data:([^;,]+)[^,]*;base64,")


def prepare_either(given: Any, role: str | None, what: str) -> Prepared:
    """`prepare`, for Chat Completions' format too."""
    if isinstance(given, str):
        return prepare(given, role, what)
    if role and isinstance(given, list | tuple):
        given = {"role": role, "content": given}
    if not _is_chat(given):
        return prepare(given, role, what)
    fields, reply = to_json(given, what)[0], None
    if "role" not in fields:
        fields, reply = split_completion(fields, what)
    return prepare(to_anthropic(fields, what), None, what)._replace(reply=reply)


def _is_chat(given: Any) -> bool:
    if not isinstance(given, dict | Mapping):
        return hasattr(given, "model_dump") and any(
            hasattr(given, name) for name in ("choices", "finish_reason", "tool_calls")
        )
    if (role := given.get("role")) is None:
        return "choices" in given or "finish_reason" in given
    if role in _OWN_ROLES or not _REPLY_FIELDS.isdisjoint(given):
        return True
    content = given.get("content")
    return isinstance(content, list | tuple) and any(
        isinstance(part, dict) and (kind := part.get("type")) in _MEDIA_PARTS and kind in part
        for part in content
    )


def split_completion(completion: dict[str, Any], what: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """The message of a completion or of one choice, and the other fields under Anthropic's names."""
    choices = completion.get("choices", [completion])
    if isinstance(choices, list) and len(choices) > 1:
        raise InvalidMessage(f"{what} has {len(choices)} choices; append the one you want: reply.choices[0]")
    choice = choices[0] if isinstance(choices, list) and choices and isinstance(choices[0], dict) else {}
    if "delta" in choice or (completion.get("object") == f"{COMPLETION}.chunk" and "message" not in choice):
        raise InvalidMessage(
            f"{what} is one piece of a stream; append the stream's current_completion_snapshot"
        )
    if not isinstance(message := choice.get("message"), dict):
        raise InvalidMessage(f"{what} is a completion with no message, so the request failed; ask again")

    finish = json_text(choice.get("finish_reason") or "stop")
    if finish == "stop" and message.get("tool_calls"):  # So it is with a forced call, and on some servers.
        finish = "tool_calls"
    usage = completion.get("usage")
    reply = {name: completion.get(name) for name in ("id", "model", "system_fingerprint", "service_tier")} | {
        "object": COMPLETION,
        "stop_reason": _STOP_REASONS.get(finish, finish),
        "usage": _usage(usage) if isinstance(usage, dict) else None,
    }
    return {"content": None, **message, "role": "assistant"}, without_nulls(reply)


def _usage(usage: dict[str, Any]) -> dict[str, Any]:
    """`prompt_tokens` includes the cached part, and Anthropic's `input_tokens` does not."""

    def count(holder: Any, name: str) -> int:
        return n if isinstance(holder, dict) and type(n := holder.get(name)) is int and n > 0 else 0

    details = usage.get("prompt_tokens_details")
    read, written = count(details, "cached_tokens"), count(details, "cache_write_tokens")
    prompt = count(usage, "prompt_tokens")
    return usage | {
        "input_tokens": max(0, prompt - read - written),
        # Some servers count the model's reasoning only in the total.
        "output_tokens": max(count(usage, "completion_tokens"), count(usage, "total_tokens") - prompt),
        "cache_read_input_tokens": read,
        "cache_creation_input_tokens": written,
    }


def to_anthropic(message: Mapping[str, Any], where: str = "the message") -> Message:
    """A message that is already Anthropic's passes unchanged."""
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
        return {"role": "user", "content": [_result(message, content, where)]}
    if role == "assistant" and (_REPLY_FIELDS & message.keys() or message.get("content", "") is None):
        others = {
            name: value
            for name, value in message.items()
            if name not in (*_REPLY_FIELDS, "role", "content", "parsed") and value not in (None, [], "")
        }
        return {"role": role, "content": _reply(message, content, where), **others}
    if message.get("tool_calls"):
        raise InvalidMessage(
            f"{where} has tool_calls and the role {role!r:.40}; only 'assistant' makes calls"
        )
    return {**message, "role": role} | ({} if content is None else {"content": content})


def _result(message: Mapping[str, Any], content: Any, where: str) -> Block:
    call_id = _id_or_name(message.get("tool_call_id"), message.get("name"))
    if call_id is None:
        raise InvalidMessage(f"{where} is a tool's result with no tool_call_id; add its call's id")
    if not (isinstance(content, list) and content and all(map(_is_block, content))):
        content = json_text("" if content is None else content)
    return {"type": "tool_result", "tool_use_id": call_id, "content": content}


def _id_or_name(call_id: Any, name: Any) -> Any:
    """The older function calls have no id, and their results name the function. Some servers' ids are ""."""
    return name if call_id is None else call_id


def _is_block(part: Any) -> bool:
    return isinstance(part, dict) and "type" in part


def _reply(message: Mapping[str, Any], content: Any, where: str) -> Any:
    audio = message.get("audio")
    content = content or message.get("refusal") or (isinstance(audio, dict) and audio.get("transcript")) or ""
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
    block = {
        "type": "tool_use",
        "id": _id_or_name(call.get("id"), function["name"]),
        "name": function["name"],
    }
    if call.get("function"):
        block["input"] = call_input(function.get("arguments"))
    else:
        block |= {"input": {"arguments": json_text(function.get("input") or "")}, "custom": True}
    return block | ({"extra_content": call["extra_content"]} if call.get("extra_content") else {})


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
    if kind not in _MEDIA_PARTS:
        return part
    given = part.get(kind)
    match kind, {"url": given} if isinstance(given, str) else given:
        case "image_url", {"url": str(url), **others}:
            return {"type": "image", "source": source_of(url)} | _field("detail", others.get("detail"))
        case "file", {"file_data": str(data), **others} if data:
            url = data if _DATA_URL.match(data) or "://" in data else f"data:application/pdf;base64,{data}"
            return {"type": "document", "source": source_of(url)} | _field("title", others.get("filename"))
        case "file", {"file_id": str()}:
            return part
        case "input_audio", {"data": str(data), "format": str(form)}:
            return {"type": kind, "source": source_of(f"data:audio/{form};base64,{data}")}
    if kind == "input_audio" and "source" in part:
        return part
    wanted = {"image_url": "url", "file": "file_data or file_id", "input_audio": "data and format"}[kind]
    raise InvalidMessage(f"{where} has a part of type {kind} that is incomplete; give its {wanted}")


def _field(name: str, value: Any) -> dict[str, Any]:
    return {name: value} if value else {}


def source_of(url: str) -> dict[str, str]:
    """The `source` of an image or document block, from a URL or a `data:` URL."""
    if found := _DATA_URL.match(url):
        return {"type": "base64", "media_type": found[1], "data": url[found.end() :]}
    return {"type": "url", "url": url}


def chat_tool(tool: dict[str, Any]) -> dict[str, Any] | None:
    """A tool in any of OpenAI's formats, in that of Chat Completions. The others have a function flat."""
    if tool.get("type") in ("function", "custom") and isinstance(tool.get(tool["type"]), dict):
        return tool
    if tool.get("type", "function") == "function" and "parameters" in tool and "input_schema" not in tool:
        return {"type": "function", "function": {name: tool[name] for name in tool if name != "type"}}
    return None


def anthropic_tool(given: dict[str, Any]) -> dict[str, Any]:
    if (tool := chat_tool(given)) is None:
        return given
    fields = tool[tool["type"]]
    schema = fields.get("parameters") or {"properties": {}}
    if tool["type"] == "custom":
        text = {"type": "string"} | _field("description", json_text(fields.get("format") or ""))
        schema = {"properties": {"arguments": text}, "required": ["arguments"]}
    return {
        "name": fields.get("name"),
        **_field("description", fields.get("description")),
        "input_schema": {"type": "object", **schema} if isinstance(schema, dict) else schema,
    }
