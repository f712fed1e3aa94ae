"""Items of OpenAI's Responses API as Anthropic's messages."""

import re
from typing import Any, TypeAlias

from memstore._errors import InvalidMessage
from memstore._formats.chat import call_input, source_of
from memstore._messages.blocks import Block, Message, text_block
from memstore._messages.text import json_text, text_of

Item: TypeAlias = dict[str, Any]

FORMAT = "openai-agents"

_FRAME = frozenset({"type", "id", "call_id", "status", "name", "approval_request_id", "provider_data"})
_MEDIA_TOKENS = 2_000  # For a picture or file that the message can only name.
_MEDIA = re.compile(r"image|file|audio|video|screenshot")


def from_responses(item: Item, what: str = "the item") -> tuple[Message, dict[str, Any]]:
    """An item of OpenAI's Responses API, in JSON types, as the `message` and `native` of a `Translated`."""
    if not isinstance(item, dict):
        raise InvalidMessage(f"{what} is of type {type(item).__name__}; a Responses item is a dict")
    reader = _Reader()
    message = reader.message(item)
    return message, {"format": FORMAT, "item": item, "hidden_tokens": reader.hidden_tokens}


class _Reader:
    """Takes any dict, since the API gains item types faster than this code does."""

    def __init__(self) -> None:
        self.hidden_tokens = 0

    def message(self, item: Item) -> Message:
        kind = str(item.get("type") or "message")
        if isinstance(sealed := item.get("encrypted_content"), str):
            self.hidden_tokens += len(sealed) * 3 // 10
        if "role" in item and "content" in item:
            role = item["role"] if item["role"] in ("user", "assistant") else "system"
            return {"role": role, "content": self._content(item["content"])}
        if kind == "reasoning":
            # With no signature, Claude is never sent it, and like all thinking it is not searched.
            words = self._content(item.get("content") or item.get("summary") or [])
            thought = text_of({"content": words})
            return {"role": "assistant", "content": [{"type": "thinking", "thinking": thought}]}

        rest = {k: v for k, v in item.items() if k not in _FRAME and not k.startswith("encrypted")}
        call_id = json_text(item.get("call_id") or item.get("id"))
        if kind == "mcp_approval_response":
            return _result(json_text(item.get("approval_request_id")), json_text(rest))
        if kind.endswith("_output") and (item.get("call_id") or kind == "local_shell_call_output"):
            return _result(call_id, self._content(rest.get("output", rest)))
        if item.get("call_id") or kind == "mcp_approval_request":
            arguments = call_input(rest.get("arguments", rest))
            call = {"type": "tool_use", "id": call_id, "name": item.get("name") or kind, "input": arguments}
            return {"role": "assistant", "content": [call]}
        if kind == "image_generation_call" and rest.pop("result", None):
            self.hidden_tokens += _MEDIA_TOKENS
        return {"role": "assistant", "content": f"[{item.get('name') or kind}] {json_text(rest)}"}

    def _content(self, content: Any) -> str | list[Block]:
        if isinstance(content, str):
            return content
        return [self._block(part) for part in (content if isinstance(content, list) else [content])]

    def _block(self, part: Any) -> Block:
        if not isinstance(part, dict):
            return text_block("" if part is None else json_text(part))
        kind = str(part.get("type"))
        if isinstance(words := part.get("text", part.get("refusal")), str):
            return text_block(words)
        if isinstance(url := part.get("image_url"), str):
            return {"type": "image", "source": source_of(url)}
        if isinstance(url := part.get("file_data"), str) and url.startswith("data:application/pdf"):
            return {"type": "document", "source": source_of(url)}
        if not _MEDIA.search(kind):
            return text_block(json_text(part))
        self.hidden_tokens += _MEDIA_TOKENS
        name = part.get("filename") or part.get("file_url") or part.get("file_id") or ""
        return text_block(f"[{kind}] {name}".rstrip())


def _result(call_id: str, content: str | list[Block]) -> Message:
    return {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call_id, "content": content}]}
