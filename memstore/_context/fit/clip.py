"""Shortens cleaned content to a number of tokens, keeping its head and its tail."""

from typing import Any

from memstore._context.repair.results import unmixed
from memstore._messages.blocks import (
    SERVER_CALLS,
    THINKING,
    Block,
    ForCode,
    Message,
    blocks_of,
    is_blank,
    is_server_result,
    text_block,
)
from memstore._messages.text import block_text, json_text
from memstore._messages.tokens import estimate_block, estimate_message, estimate_text

_SMALLEST = 24  # Tokens. A block clipped further would be all marker.
_MOST_CHARACTERS_A_TOKEN = 16
_WORDS = ("text", "search_result")
_PAIRED = ("tool_use", "tool_result")


def water_level(sizes: list[int], room: int) -> int:
    """The highest cap at which the sizes, each held to it, fit in `room`."""
    for done, size in enumerate(sorted(sizes)):
        if size * (len(sizes) - done) > room:
            return max(0, room // (len(sizes) - done))
        room -= size
    return max(sizes, default=0)


def clip_text(text: str, tokens: int, seq: int | None = None) -> str:
    if len(text) <= tokens * _MOST_CHARACTERS_A_TOKEN and estimate_text(text) <= tokens:
        return text
    marker = " [...] " if seq is None or seq < 0 else f"\n[... clipped from message {seq} ...]\n"
    keep = min(len(text), tokens * _MOST_CHARACTERS_A_TOKEN)
    while True:
        tail = keep // 3
        clipped = text[: keep - tail] + marker + text[len(text) - tail :]
        size = estimate_text(clipped)
        if size <= tokens or keep == 0:
            return clipped if len(clipped) < len(text) or size <= tokens else text
        keep = max(0, min(keep - 1, int(keep * tokens / size * 0.98)))


def clip_message(message: Message, tokens: int, seq: int, keep_documents: bool = False) -> Message:
    """Calls and results are never removed, so a message with very many may stay over `tokens`.

    Documents that are kept come on top of `tokens`.
    """
    room = tokens - estimate_message({"role": message["role"], "content": []})
    content = message.get("content")
    if isinstance(content, str):
        return message | {"content": _clip_block(text_block(content), room, seq)["text"]}
    blocks = blocks_of(message)
    if sum(map(estimate_block, blocks)) <= room:
        return message
    if keep_documents and (documents := [block for block in blocks if block["type"] == "document"]):
        rest = [block for block in blocks if block["type"] != "document"]
        clipped = _clip_blocks(rest, max(room, _SMALLEST), seq)
        return message if clipped == rest else message | {"content": documents + clipped}
    # A signature does not survive clipping, and a server's result cannot be shortened.
    plain = [_server_as_text(block) for block in blocks if block["type"] not in THINKING]
    return message | {"content": _clip_blocks(plain, room, seq) or [text_block("[...]")]}


def clip_result_text(block: Block, tokens: int, seq: int) -> Block:
    """Hold the text and search results of a tool result to `tokens`. Its images and documents stay."""
    content = block.get("content")
    if isinstance(content, str):
        return block | {"content": clip_text(content, tokens, seq)}
    texts = [part for part in content or () if part["type"] in _WORDS]
    if sum(map(estimate_block, texts)) <= tokens:
        return block
    others = [part for part in content or () if part["type"] not in _WORDS]
    return block | {"content": _clip_parts(texts, tokens, seq) + others}


def _clip_parts(parts: list[Block], room: int, seq: int) -> list[Block]:
    clipped = _clip_blocks(parts, room, seq)
    return clipped if (plain := unmixed(clipped)) == clipped else _clip_blocks(plain, room, seq)


def _server_as_text(block: Block) -> Block:
    return (
        text_block(block_text(block)) if block["type"] in SERVER_CALLS or is_server_result(block) else block
    )


def _clip_blocks(blocks: list[Block], room: int, seq: int) -> list[Block]:
    sizes = [estimate_block(block) for block in blocks]
    level = water_level(sizes, room)
    loose = [block for block in blocks if block["type"] not in _PAIRED]
    if level < _SMALLEST and len(loose) > 1 and sum(sizes) > room:
        joined = [text_block("\n".join(map(block_text, loose)))]
        results = [block for block in blocks if block["type"] == "tool_result"]
        calls = [block for block in blocks if block["type"] == "tool_use"]
        return _clip_blocks(results + joined + calls, room, seq)
    return [b if size <= level else _clip_block(b, level, seq) for b, size in zip(blocks, sizes, strict=True)]


def _clip_block(block: Block, tokens: int, seq: int) -> Block:
    def left_by(emptied: Block) -> int:
        return max(0, tokens - estimate_block(emptied))

    if isinstance(block, ForCode):
        return block
    if block["type"] == "search_result" and (room := left_by(block | {"content": []})) >= _SMALLEST:
        return block | {"content": _clip_blocks(block["content"], room * 3 // 4, seq)}
    if block["type"] == "tool_result":
        content, room = block.get("content"), left_by(block | {"content": ""})
        if isinstance(content, list):
            return block | {"content": _clip_parts(content, room, seq)}
        return block | {"content": clip_text(content, room, seq)} if content else block
    if block["type"] == "tool_use":
        return block | {"input": _clip_input(block["input"], left_by(block | {"input": {}}), seq)}
    text = block_text(block)
    if block["type"] != "text":
        text = f"[Left out for its size, but for its text:] {text}"
    clipped = clip_text(text, left_by(text_block("")), seq)
    return text_block("[...]" if is_blank(clipped) else clipped)


def _clip_input(given: dict[str, Any], room: int, seq: int) -> dict[str, Any]:
    """Keep the arguments' names where there is room for them, and clip the longest values."""
    sizes = [estimate_text(json_text(value)) for value in given.values()]
    level = water_level(sizes, room - estimate_text(json_text(dict.fromkeys(given, ""))))
    if level < _SMALLEST:
        return {"clipped_input": clip_text(json_text(given), max(0, room - 12), seq)} if given else given
    return {
        name: value if size <= level else clip_text(json_text(value), level * 9 // 10, seq)
        for (name, value), size in zip(given.items(), sizes, strict=True)
    }
