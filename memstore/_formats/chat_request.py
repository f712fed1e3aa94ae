"""A finished context as the arguments of `chat.completions.create`.

The context builder has already paired calls with results, made ids unique, and fitted the budget. This only
puts the same things in Chat Completions' shapes.
"""

import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from memstore._errors import InvalidArgument
from memstore._formats.chat import chat_tool
from memstore._messages.blocks import (
    THINKING,
    Block,
    Message,
    blocks_of,
    blocks_of_type,
    for_the_model,
    text_block,
)
from memstore._messages.plain import ILLEGAL_IN_ID, digest
from memstore._messages.text import block_text, json_text, quoted
from memstore._messages.tokens import estimate_text

_LONGEST_ID, _LONGEST_NAME = 40, 64
_TOOL_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
_ILLEGAL_IN_NAME = re.compile(r"[\s<|\\/>]+")
_REASONING = ("reasoning_content", "reasoning", "reasoning_details")
_UNSIGNED = "skip_thought_signature_validator"
_DETAILS = ("auto", "low", "high", "original")


class Said(NamedTuple):
    """One message of the context."""

    message: Message
    speaker: str | None
    stored: Message
    """The message with its extras, if it `has_extras`. Otherwise empty."""
    by_this_model: bool | None
    """None if either model is not known."""


def has_extras(message: Message) -> bool:
    """Whether a stored message holds something that only Chat Completions can be sent."""
    if message["role"] == "user":
        return any(is_own_part(block) or "detail" in block for block in blocks_of(message))
    calls = blocks_of_type(message, "tool_use")
    return any("custom" in call or "extra_content" in call for call in calls) or bool(
        calls and _reasoning_in(message)
    )


def _reasoning_in(message: Message) -> dict[str, Any]:
    return {name: message[name] for name in _REASONING if message.get(name)}


def is_own_part(block: Block) -> bool:
    """Whether it is a file or a sound that Claude cannot be sent."""
    match block:
        case {"type": "file", "file": {"file_id": str()}}:
            return True
        case {"type": "input_audio", "source": {"media_type": str(), "data": str()}}:
            return True
    return False


def chat_request(
    system: Any, tools: list[Block], said: Sequence[Said], model: str | None, spare: int
) -> dict[str, Any]:
    """`spare` is what the context has left of its budget."""
    parts = (message for each in _from_the_apis_summary(said) for message in _messages(each))
    messages = list(map(_joined, _runs(parts)))
    _fit_reasoning(messages, spare)
    _sign_for_gemini(messages, model)
    if system:
        messages.insert(0, {"role": "system", "content": _text(blocks_of({"content": system}))})
    functions = list(_tools(tools))
    return {"messages": messages, **({"tools": functions} if functions else {})}


def _messages(said: Said) -> Iterator[Message]:
    if said.message["role"] == "user":
        yield from _user_messages(said)
    elif said.message["role"] == "assistant":
        yield from _reply(said)
    elif text := _text(blocks_of(said.message)):
        yield {"role": "system", "content": text}


def _runs(messages: Iterable[Message]) -> list[list[Message]]:
    """The neighbours that must be one message. Many local models' templates want roles to alternate.

    And Claude takes results after a run of replies, while here they must follow the message with the calls.
    """
    runs: list[list[Message]] = []
    last: Message = {}
    has_calls = False
    for message in messages:
        is_same = message["role"] == last.get("role") != "tool"
        if not (is_same and (has_calls or message.get("name") == last.get("name"))):
            runs.append([])
            has_calls = False
        runs[-1].append(last := message)
        has_calls |= "tool_calls" in message
    return runs


def _joined(run: list[Message]) -> Message:
    if len(run) == 1:
        return run[0]
    joined = {name: value for message in reversed(run) for name, value in message.items()}
    joined["content"] = _content([part for message in run for part in blocks_of(message)]) or None
    calls = [call for message in run for call in message.get("tool_calls", ())]
    return joined | ({"tool_calls": calls} if calls else {})


def _content(parts: list[Block]) -> str | list[Block]:
    return _text(parts) if all(part["type"] == "text" for part in parts) else parts


def _fit_reasoning(messages: list[Message], spare: int) -> None:
    """It is no part of the context's size. The oldest is emptied, as a server may insist on the field."""
    for message in reversed(messages):
        for name, reasoning in _reasoning_in(message).items():
            if (spare := spare - estimate_text(json_text(reasoning))) < 0:
                message[name] = type(reasoning)()


def _from_the_apis_summary(said: Sequence[Said]) -> Sequence[Said]:
    """Claude ignores all before a summary of its own, so that has not been counted toward the budget."""
    for index in reversed(range(len(said))):
        blocks = blocks_of(said[index].message)
        for at in reversed(range(len(blocks))):
            if blocks[at]["type"] == "compaction" and (text := blocks[at].get("content")):
                summary = Said({"role": "user", "content": quoted("summary", text)}, None, {}, None)
                rest = said[index]._replace(message={"role": "assistant", "content": blocks[at + 1 :]})
                return [summary, rest, *said[index + 1 :]]
    return said


def _named(message: Message, speaker: str | None) -> Message:
    name = _ILLEGAL_IN_NAME.sub("_", speaker.strip())[:_LONGEST_NAME] if speaker else ""
    return message | {"name": name} if name else message


def _call_id(given: str) -> str:
    if len(given) <= _LONGEST_ID:
        return given
    ending = "_" + digest(given.encode()).hex()[:16]
    return given[: _LONGEST_ID - len(ending)] + ending


def _user_messages(said: Said) -> Iterator[Message]:
    """A tool message is text, so what else the tools returned follows the last of them."""
    returned: list[Block] = []
    own = []
    for block in blocks_of(said.message):
        if block["type"] != "tool_result":
            own.append(_part(block))
            continue
        call_id, result = _call_id(block["tool_use_id"]), for_the_model(block)
        parts = list(map(_part, blocks_of(result)))
        lines = [part["text"] for part in parts if part["type"] == "text"]
        if media := [part for part in parts if part["type"] != "text"]:
            lines.append(f"[{len(media)} attached, in the next user message]")
            returned += [text_block(f"Returned by the tool call {call_id}:"), *media]
        failed = result.get("is_error") or result.get("status") == "failed"
        label = "[error] " if failed else "[still running] " if result.get("status") == "running" else ""
        yield {"role": "tool", "tool_call_id": call_id, "content": label + "\n".join(lines)}
    if returned:
        yield {"role": "user", "content": returned}
    if own:
        yield _named({"role": "user", "content": _content(own)}, said.speaker)


def _text(blocks: list[Block]) -> str:
    return "\n\n".join(filter(None, map(block_text, blocks)))


def _part(block: Block) -> Block:
    """Media that cannot be sent is described in words, as it is for search."""
    kind, source = block["type"], block.get("source")
    if is_own_part(block):
        if kind == "file":
            return {"type": kind, kind: {"file_id": block["file"]["file_id"]}}
        form = block["source"]["media_type"].removeprefix("audio/")
        return {"type": kind, kind: {"data": block["source"]["data"], "format": form}}
    match kind, source:
        case ("image" | "document", {"type": "base64", "media_type": media_type, "data": data}):
            url = f"data:{media_type};base64,{data}"
        case "image", {"type": "url", "url": url}:
            pass
        case _:
            return text_block(block_text(block))
    if kind == "document":
        return {"type": "file", "file": {"file_data": url, "filename": block.get("title") or "document.pdf"}}
    detail = {"detail": block["detail"]} if block.get("detail") in _DETAILS else {}
    return {"type": "image_url", "image_url": {"url": url, **detail}}


def _reply(said: Said) -> Iterator[Message]:
    blocks = blocks_of(said.message)
    made, stored = blocks_of_type(said.message, "tool_use"), blocks_of_type(said.stored, "tool_use")
    if len(stored) != len(made):
        stored = [{}] * len(made)
    calls = [_call(call, each, said.by_this_model) for call, each in zip(made, stored, strict=True)]
    text = _reply_text([block for block in blocks if block["type"] != "tool_use"])
    if calls:
        # Some servers want their reasoning back beside the calls, and others refuse the field.
        reasoning = _reasoning_in(said.stored) if said.by_this_model else {}
        reply = {"role": "assistant", "content": text or None, "tool_calls": calls, **reasoning}
        yield _named(reply, said.speaker)
    elif text:
        yield _named({"role": "assistant", "content": text}, said.speaker)


def _reply_text(blocks: list[Block]) -> str:
    """Citations split one sentence into several text blocks, so those join with nothing between them."""
    said = [block for block in blocks if block["type"] not in (*THINKING, "fallback", "compaction")]
    runs = groupby(said, lambda block: block["type"] == "text")
    return "\n".join(("" if is_text else "\n").join(map(block_text, run)) for is_text, run in runs)


def _call(call: Block, stored: Block, by_this_model: bool | None) -> Block:
    name = ILLEGAL_IN_ID.sub("_", call["name"])[:_LONGEST_NAME]
    if stored.get("custom") is True and isinstance(text := call["input"].get("arguments"), str):
        made = {"type": "custom", "custom": {"name": name, "input": text}}
    else:
        made = {"type": "function", "function": {"name": name, "arguments": json_text(call["input"])}}
    if stored.get("extra_content") and by_this_model is not False:
        made["extra_content"] = stored["extra_content"]
    return {"id": _call_id(call["id"]), **made}


def _sign_for_gemini(messages: list[Message], model: str | None) -> None:
    """Gemini wants a signature on each reply's first call, and has a word for one that it did not make."""
    firsts = [message["tool_calls"][0] for message in messages if "tool_calls" in message]
    has_signed = any("google" in json_text(call.get("extra_content")) for call in firsts)
    if "gemini" in model if model else has_signed:
        for call in firsts:
            call.setdefault("extra_content", {"google": {"thought_signature": _UNSIGNED}})


def _tools(tools: list[Block]) -> Iterator[Block]:
    for tool in tools:
        made = chat_tool(tool)
        if made is None and "input_schema" in tool:
            function = {field: tool[field] for field in ("name", "description") if tool.get(field)}
            made = {"type": "function", "function": function | {"parameters": tool["input_schema"]}}
        elif made is None:
            warnings.warn(
                f"to_openai() left out the tool {tool.get('type')!r:.80}, which Chat Completions lacks",
                stacklevel=5,
            )
            continue
        name = made[made["type"]].get("name")
        if not (isinstance(name, str) and _TOOL_NAME.fullmatch(name)):
            raise InvalidArgument(
                f"the tool name {name!r:.140} is not one that Chat Completions takes; "
                "use up to 64 letters, digits, _ and -"
            )
        yield made
