"""Responses items as Anthropic messages, and Anthropic messages as Responses items."""

from typing import Any, TypeAlias

from memstore.adapters import Translated, as_json, from_responses
from memstore.integrations._blocks import Block, Message, block_text, blocks_in, json_text

Item: TypeAlias = dict[str, Any]

FORMAT = "openai-agents"


def to_entry(given: Any, what: str) -> Translated:
    return Translated(*from_responses(as_json(given, what), what))


def to_message(item: Item) -> Message:
    return from_responses(item)[0]


def to_items(message: Message) -> list[Item]:
    """`message` has been cleaned. Its thinking is Claude's alone, so it is left out."""
    role, blocks = message["role"], blocks_in(message)
    outputs = [_output_item(b["tool_use_id"], _output(b)) for b in blocks if b["type"] == "tool_result"]
    calls = [
        {"type": "function_call", "call_id": b["id"], "name": b["name"], "arguments": json_text(b["input"])}
        for b in blocks
        if b["type"] == "tool_use"
    ]
    said = _parts([b for b in blocks if b["type"] not in ("tool_use", "tool_result")], media=role == "user")
    return [*outputs, *([{"role": role, "content": said}] if said else []), *calls]


def _output_item(call_id: str, output: str | list[Item]) -> Item:
    return {"type": "function_call_output", "call_id": call_id, "output": output}


def _output(result: Block) -> str | list[Item]:
    if result.get("is_error") or result.get("status") == "failed":
        return block_text(result)
    return _parts(blocks_in(result), media=True)


def _parts(blocks: list[Block], *, media: bool) -> str | list[Item]:
    """A string, unless there are images or files."""
    parts = [
        (media and _media_part(block)) or {"type": "input_text", "text": block_text(block)}
        for block in blocks
    ]
    parts = [part for part in parts if part.get("text", "media").strip()]
    return "\n".join(part["text"] for part in parts) if all("text" in part for part in parts) else parts


def _media_part(block: Block) -> Item | None:
    source = block["source"] if block["type"] in ("image", "document") else {}
    if source.get("type") not in ("base64", "url"):
        return None
    url = source.get("url") or f"data:{source.get('media_type')};base64,{source.get('data')}"
    if block["type"] == "image":
        return {"type": "input_image", "image_url": url, "detail": "auto"}
    if source["type"] == "url":
        return {"type": "input_file", "file_url": url}
    return {"type": "input_file", "file_data": url, "filename": block.get("title") or "document.pdf"}
