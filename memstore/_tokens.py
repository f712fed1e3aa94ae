"""A local estimate of how many tokens Claude will count, erring on the high side."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from memstore._media import image_info


def estimate_text(text: str) -> int:
    return (len(text.encode("utf-8", "surrogatepass")) * 2 + 4) // 5


def estimate_block(block: object) -> int:
    if isinstance(block, dict):
        kind = block.get("type")
        if kind == "text":
            return _content(block.get("text"))
        if kind == "tool_result":
            return 30 + _content(block.get("content"))
        if kind == "image":
            source = block.get("source")
            data = source.get("data") if isinstance(source, dict) else None
            info = image_info(data) if isinstance(data, str) else None
            return min(4784, -(-info.width // 28) * -(-info.height // 28)) if info else 4784
    return estimate_text(str(block))


def estimate_message(message: Mapping[str, Any]) -> int:
    return 4 + _content(message.get("content"))


def estimate_overhead(system: object, tools: Sequence[Any] | None) -> int:
    return 8 + _content(system) + (500 + estimate_text(str(tools)) if tools else 0)


def estimate_tokens(
    messages: Iterable[Mapping[str, Any]], system: object = None, tools: Sequence[Any] | None = None
) -> int:
    return estimate_overhead(system, tools) + sum(map(estimate_message, messages))


def _content(content: object) -> int:
    if isinstance(content, str):
        return estimate_text(content)
    if isinstance(content, list):
        return sum(map(estimate_block, content))
    return 0 if content is None else estimate_block(content)
