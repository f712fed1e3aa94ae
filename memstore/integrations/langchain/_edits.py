"""Carries other middleware's edit over to a message that the context has clipped, merged or repaired."""

from collections.abc import Iterable
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, SystemMessage

from memstore.integrations._blocks import Block, blocks_in, json_text, text_block
from memstore.integrations.langchain._others import Edit
from memstore.integrations.langchain._translate import content_of, from_message, to_message

_CLIPPED = "\n[... clipped from message "
_THINKING = ("thinking", "redacted_thinking")


def edited_like(new: AnyMessage, old: AnyMessage, sent: AnyMessage) -> AnyMessage:
    """`new`, changed as the context changed `old` to make `sent`: its size, thinking and calls' ids."""
    message = to_message(new) if isinstance(new, AIMessage) else {"content": content_of(new)}
    kinds = {block["type"] for block in blocks_in({"content": sent.content})}
    blocks = [b for b in blocks_in(message) if b["type"] in kinds or b["type"] not in _THINKING]
    texts = _strings([sent.content, getattr(sent, "tool_calls", None)])
    if any(_CLIPPED in text for text in texts):
        blocks = _shortened_blocks(blocks, kinds, sum(map(len, texts)))
    if isinstance(sent, AIMessage) and isinstance(old, AIMessage):
        stored_ids = [call["id"] for call in blocks_in(to_message(old), "tool_use")]
        ids = dict(zip(stored_ids, [call["id"] for call in sent.tool_calls], strict=False))
        blocks = [b | {"id": ids.get(b["id"], b["id"])} if b["type"] == "tool_use" else b for b in blocks]
        return from_message({"role": "assistant", "content": blocks}, {})[0]
    is_plain = isinstance(new.content, str)
    return sent.model_copy(update={"content": "".join(b["text"] for b in blocks) if is_plain else blocks})


def edited_prompts(sent: AnyMessage, edits: Iterable[Edit]) -> AnyMessage | None:
    """Under `max_messages` the prompts that outlast a cut are blocks of one message, with no seq."""
    if not isinstance(sent, HumanMessage) or isinstance(sent.content, str):
        return sent
    blocks = blocks_in({"content": sent.content})
    for old, new in (edit for edit in edits if isinstance(edit.old, HumanMessage)):
        stored = blocks_in({"content": content_of(old)})
        for start in range(len(blocks) - len(stored) + 1 if stored else 0):
            found = blocks[start : start + len(stored)]
            if all(map(_is_form_of, found, stored)):
                content = new and edited_like(new, old, HumanMessage([*found])).content
                blocks[start : start + len(stored)] = blocks_in({"content": content})
                break
    return HumanMessage([*blocks]) if blocks else None


def edited_system(system: str | list[Block], edits: Iterable[Edit]) -> str | list[Block]:
    """The system messages that start the log are part of the context's `system`."""
    blocks = blocks_in({"content": system})
    for old, new in (edit for edit in edits if isinstance(edit.old, SystemMessage) and edit.old.text):
        blocks = [b | {"text": b["text"].replace(old.text, new.text if new else "")} for b in blocks]
    blocks = [block for block in blocks if block["text"].strip()]
    return "".join(block["text"] for block in blocks) if isinstance(system, str) else blocks


def _is_form_of(sent: Block, stored: Block) -> bool:
    start, clipped, _ = sent.get("text", "").partition(_CLIPPED)
    return sent == stored or bool(clipped and stored.get("text", "").startswith(start))


def _strings(value: Any) -> list[str]:
    if isinstance(value, dict):
        return _strings([part for name, part in value.items() if name != "source"])
    if isinstance(value, list):
        return [text for part in value for text in _strings(part)]
    return [value] if isinstance(value, str) else []


def _shortened_blocks(blocks: list[Block], kinds: set[str], room: int) -> list[Block]:
    """To about `room` characters. An image or the like stays only if the context had room for its kind."""
    text = "\n".join(block["text"] for block in blocks if block["type"] == "text")
    calls = [block for block in blocks if block["type"] == "tool_use"]
    others = [block for block in blocks if block["type"] in kinds - {"text", "tool_use"}]
    sizes = [len(text), *(len(json_text(value)) for call in calls for value in call["input"].values())]
    share = room // max(1, sum(size > room // len(sizes) for size in sizes))

    def fitted(value: Any) -> Any:
        return value if len(json_text(value)) <= share else _shortened(json_text(value), share)

    calls = [call | {"input": {name: fitted(v) for name, v in call["input"].items()}} for call in calls]
    return [*others, *([text_block(fitted(text))] if text else []), *calls]


def _shortened(text: str, room: int) -> str:
    """Its head and its tail, as a context keeps them."""
    marker = "\n[... clipped ...]\n"
    keep = max(0, room - len(marker))
    return text[: keep - keep // 3] + marker + text[len(text) - keep // 3 :]
