"""LangChain's messages as Anthropic's, and back."""

from hashlib import blake2b
from typing import Any, cast

import msgspec
from langchain_core.messages import (
    AIMessage,
    AnyMessage,
    BaseMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
    UsageMetadata,
    messages_from_dict,
)
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import ValidationError

from memstore import Entry, InvalidMessage
from memstore.adapters import Translated, as_json, call_input, source_of
from memstore.integrations._blocks import Block, Message, block_text, blocks_in, json_text, text_block

FORMAT = "langchain"
NOTE = "memstore"
"""The field of a reply's `response_metadata` that says which context it answered."""

_STREAMING_FIELDS = ("index", "partial_json")
_MEDIA_TOKENS = 2_000  # For a recording or file that the message can only name.
_CACHE_WRITES = ("ephemeral_5m_input_tokens", "ephemeral_1h_input_tokens")
_ANTHROPIC = {"model_provider": "anthropic"}
_TYPES = {
    "HumanMessage": "human",
    "AIMessage": "ai",
    "SystemMessage": "system",
    "ToolMessage": "tool",
    "FunctionMessage": "function",
    "ChatMessage": "chat",
}


def to_entry(message: BaseMessage, name: str, *, is_counted: bool) -> Translated:
    """`name` is what the middleware knows the message by. A reply that `is_counted` brings its usage."""
    what = f"the {type(message).__name__} {message.id!r}"
    # A tool's artifact may be any object, and is not for the model.
    data = message.model_dump(mode="json", fallback=repr, warnings=False, exclude={"artifact"})
    data.get("response_metadata", {}).pop(NOTE, None)
    item = as_json({"type": message.type, "data": data}, what)
    reader = _Reader()
    translation = reader.message(message)
    native = {"format": FORMAT, "item": item, "links": {"name": name}, "hidden_tokens": reader.hidden_tokens}
    reply = _reply(message, is_counted) if isinstance(message, AIMessage) else None
    return Translated(translation, native, reply)


def digest(value: Any) -> str:
    """It is part of stored keys, so it may never change."""
    return blake2b(msgspec.json.encode(value, order="sorted"), digest_size=12).hexdigest()


def name_of(message: BaseMessage) -> str:
    """An id alone would not do: callers reuse them, and so does a cache of replies."""
    if isinstance(message, AIMessage):
        return str(message.response_metadata.get(NOTE, {}).get("name") or message.id)
    return digest(as_json([message.id, content_of(message)], "the message"))


def name_in(entry: Entry) -> str | None:
    return entry.native.get("links", {}).get("name") if entry.native else None


def to_message(message: BaseMessage) -> Message:
    return _Reader().message(message)


def _usage(usage: UsageMetadata) -> dict[str, Any]:
    """LangChain's `input_tokens` includes the cached part, and Anthropic's does not."""
    details: dict[str, Any] = dict(usage.get("input_token_details") or {})
    read = details.get("cache_read") or 0
    # Where it has the writes by their lifetime, it gives 0 for their total.
    written = details.get("cache_creation") or sum(details.get(name) or 0 for name in _CACHE_WRITES)
    return {
        "input_tokens": max(0, usage["input_tokens"] - read - written),
        "cache_read_input_tokens": read,
        "cache_creation_input_tokens": written,
        "output_tokens": usage["output_tokens"],
    }


def _reply(message: AIMessage, is_counted: bool) -> dict[str, Any]:
    about, usage = message.response_metadata, message.usage_metadata
    is_from_a_cache = dict(usage or {}).get("total_cost") == 0  # LangChain's own, which made no request.
    counts = _usage(usage) if usage and is_counted and not is_from_a_cache else None
    # What the server's tools fetched is in the usage, and says nothing about the size of the context.
    if counts and (
        served := sum(block["type"].startswith("server_tool_") for block in message.content_blocks)
    ):
        counts["server_tool_use"] = {"requests": served}
    model, stop_reason = about.get("model_name"), about.get("stop_reason")
    return {"id": about.get("id"), "model": model, "stop_reason": stop_reason, "usage": counts}


class _Reader:
    def __init__(self) -> None:
        self.hidden_tokens = 0

    def message(self, message: BaseMessage) -> Message:
        if isinstance(message, AIMessage):
            return {"role": "assistant", "content": self._answer(message)}
        content = self.content(message)
        if isinstance(message, ToolMessage):
            result: Block = {"type": "tool_result", "tool_use_id": message.tool_call_id, "content": content}
            return {
                "role": "user",
                "content": [result | ({"is_error": True} if message.status == "error" else {})],
            }
        role = "system" if isinstance(message, SystemMessage) else getattr(message, "role", "user")
        return {"role": role if role in ("system", "assistant") else "user", "content": content}

    def content(self, message: BaseMessage) -> str | list[Block]:
        if isinstance(message.content, str):
            return message.content
        return [block for part in message.content for block in self._part(part)]

    def _part(self, part: str | Block) -> list[Block]:
        if isinstance(part, str):
            return [text_block(part)]
        if part.get("type") == "text" or "source" in part:  # As Anthropic has it, with any cache marker.
            return [part]
        return [self._standard(dict(block), False) for block in HumanMessage([part]).content_blocks]

    def _answer(self, message: AIMessage) -> str | list[Block]:
        """The calls are taken from `tool_calls`, which is what the agent runs and a reviewer edits."""
        calls = {
            call["id"]: {
                "type": "tool_use",
                "id": call["id"],
                "name": call["name"],
                "input": call_input(call["args"]),
            }
            for call in (*message.tool_calls, *message.invalid_tool_calls)
        }
        if isinstance(message.content, str):
            said = [text_block(message.content)] if message.content else []
            return [*said, *calls.values()] if calls else message.content
        about = message.response_metadata
        is_claude = about.get("model_provider") == "anthropic"
        is_raw = is_claude and about.get("output_version") != "v1"
        blocks: list[Block] = []
        parts: list[Any] = message.content if is_raw else message.content_blocks
        for part in parts:
            block = text_block(part) if isinstance(part, str) else dict(part)
            if block.get("type") in ("tool_use", "tool_call", "invalid_tool_call"):
                if call := calls.pop(block.get("id"), None):
                    blocks.append(call | {k: block[k] for k in ("caller", "toolset_name") if block.get(k)})
            elif is_raw:
                blocks.append(_unstreamed(block))
            elif block.get("type") == "reasoning" and not is_claude:
                self.hidden_tokens += len(json_text(as_json(block, "reasoning"))) * 3 // 10
            else:
                blocks.append(self._standard(block, is_claude))
        return [*blocks, *calls.values()]

    def _standard(self, block: Block, is_claude: bool) -> Block:
        """One of LangChain's standard content blocks."""
        kind, extras = block.get("type"), block.get("extras") or {}
        if kind in ("text", "text-plain") and isinstance(block.get("text"), str):
            return text_block(block["text"])
        if kind == "reasoning":
            return {
                "type": "thinking",
                "thinking": block.get("reasoning", ""),
                "signature": extras.get("signature"),
            }
        if kind == "non_standard" and is_claude and isinstance(block["value"].get("type"), str):
            return _unstreamed(block["value"])
        if kind not in ("image", "file", "audio", "video"):
            return text_block(block_text(block))
        url = block.get("url") or (
            block.get("base64") and f"data:{block.get('mime_type')};base64,{block['base64']}"
        )
        if url and (kind == "image" or block.get("mime_type") == "application/pdf"):
            return {"type": "image" if kind == "image" else "document", "source": source_of(url)}
        self.hidden_tokens += _MEDIA_TOKENS
        return text_block(f"[{kind}] {block.get('file_id') or block.get('mime_type') or ''}".rstrip())


def _unstreamed(block: Block) -> Block:
    whole = {
        name: value for name, value in block.items() if name not in _STREAMING_FIELDS and value is not None
    }
    if block.get("partial_json") and not block.get("input"):
        whole["input"] = call_input(block["partial_json"])
    return {"thinking": "", **whole} if block.get("type") == "thinking" else whole


def content_of(message: BaseMessage) -> str | list[Block]:
    return _Reader().content(message)


def tool_definition(tool: Any) -> Any:
    """Near enough to what the model is sent to size it, and to notice a change."""
    if isinstance(tool, dict):
        return tool
    function = convert_to_openai_tool(tool).get("function", {})
    return {"input_schema" if name == "parameters" else name: value for name, value in function.items()}


def from_item(item: dict[str, Any]) -> AnyMessage:
    return cast(AnyMessage, messages_from_dict([item])[0])


def from_file(item: dict[str, Any], where: str) -> list[Translated]:
    """A message as `messages_to_dict`, `dumpd` or `model_dump` wrote it. No class that it names is loaded."""
    try:
        if "lc" in item:
            kind, data = item["kwargs"].get("type") or item["id"][-1], item["kwargs"]
        else:
            kind, data = item["type"], item if "content" in item else item["data"]
        kind = _TYPES.get(kind, kind)
        if kind not in _TYPES.values() and kind.removesuffix("Chunk") not in _TYPES:
            raise ValueError(f"the type {kind!r:.80} is not one that a model is sent")
        message = from_item({"type": kind, "data": data})
        return [to_entry(message, name_of(message), is_counted=False)]
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise InvalidMessage(
            f"{where} is not a message that LangChain can read ({_problem(error)}); mend or remove it"
        ) from None


def _problem(error: Exception) -> str:
    """In one line. Pydantic's own text has several, and quotes the message."""
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return f"{'.'.join(map(str, first['loc'][:1]))!r:.80}: {first['msg']}"
    return f"it lacks {error}" if isinstance(error, KeyError) else str(error).partition("\n")[0][:200]


def from_message(message: Message, tool_names: dict[str, str]) -> list[AnyMessage]:
    """`message` is from a context. `tool_names` has the name of each call before it."""
    content = message.get("content", "")
    if message["role"] == "system":
        return [SystemMessage(content)]
    if message["role"] == "assistant":
        calls = [
            {"id": block["id"], "name": block["name"], "args": block["input"]}
            for block in blocks_in(message, "tool_use")
        ]
        return [AIMessage(content, tool_calls=calls, response_metadata=dict(_ANTHROPIC))]
    results: list[AnyMessage] = [
        ToolMessage(
            block.get("content") or "",
            tool_call_id=block["tool_use_id"],
            name=tool_names.get(block["tool_use_id"]),
            status="error" if block.get("is_error") or block.get("status") == "failed" else "success",
        )
        for block in blocks_in(message, "tool_result")
    ]
    rest = [block for block in content if block["type"] != "tool_result"] if results else content
    return [*results, HumanMessage(rest)] if rest else results
