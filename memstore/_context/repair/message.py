"""Mends what can be judged from one message alone. What is already valid comes back equal."""

import contextlib
from typing import Any

import msgspec

from memstore._context.repair.fields import BLOCK_FIELDS, SYSTEM_MESSAGE_FIELDS
from memstore._context.repair.images import checked_image
from memstore._messages.blocks import SERVER_CALLS, THINKING, Block, Message, is_blank, text_block
from memstore._messages.text import block_text, json_text
from memstore._messages.validate import decode
from memstore._values import Repair

COSMETIC = "stray_field"
"""A repair that no accepted request could have done without, so it leaves later thinking valid."""


class Cleaner:
    def __init__(self, seq: int) -> None:
        self.seq = seq
        self.repairs: list[Repair] = []
        self.unbound = False
        """Whether a block before a thinking block was changed, which voids its signature."""

    def note(self, kind: str, detail: str) -> None:
        self.repairs.append(Repair(self.seq, kind, detail))

    def message(self, message: Message) -> Message | None:
        role, content = message["role"], message.get("content")
        if len(message) == 2 and isinstance(content, str) and not is_blank(content):
            return message
        allowed = ("role", "content", *(SYSTEM_MESSAGE_FIELDS if role == "system" else ()))
        cleaned = {key: value for key, value in message.items() if key in allowed}
        if len(cleaned) < len(message):
            self.note(COSMETIC, f"left out the fields {_names(message.keys() - cleaned.keys())}")
        if isinstance(content, list):
            cleaned["content"] = content = self.blocks(content, role)
        if content and (isinstance(content, list) or not is_blank(content)):
            return cleaned
        if cleaned.get("output_config"):
            return {key: value for key, value in cleaned.items() if key != "content"}
        self.note("empty_message", "left out a message with nothing in it")
        return None

    def blocks(self, blocks: list[Any], place: str) -> list[Block]:
        return [cleaned for block in blocks if (cleaned := self._block(block, place)) is not None]

    def _block(self, block: Any, place: str) -> Block | None:
        if not isinstance(block, dict) or not isinstance(block.get("type"), str):
            self.note("bad_block", "sent a value that is not a block as text")
            return _text_or_nothing("" if block is None else json_text(block))
        kind = block["type"]
        fields = BLOCK_FIELDS.get(kind)
        if fields is None:
            return block
        if place not in fields.roles:
            self.note("bad_block", f"a {kind} block cannot stand in a {place}, so only its text is sent")
            return _text_or_nothing(block_text(block))
        if kind == "text" and is_blank(block_text(block)):
            self.note("blank_text", "left out a blank text block")
            return None
        if kind in THINKING and is_blank(block.get("signature" if kind == "thinking" else "data")):
            self.note("unsigned_thinking", "left out thinking that has no signature")
            return None
        if kind in THINKING and any(repair.kind != COSMETIC for repair in self.repairs):
            self.unbound = True
        elif kind == "tool_use" or kind in SERVER_CALLS:
            block = self._call(block)
        elif kind == "tool_result":
            block = self._result(block)

        if not all(name in block and isinstance(block[name], need) for name, need in fields.required.items()):
            self.note("bad_block", f"a {kind} block lacks a field that it needs, so only its text is sent")
            return _text_or_nothing(block_text(block))
        if len(block) > len(fields.required):
            kept = {
                name: value
                for name, value in block.items()
                if name in fields.required or isinstance(value, fields.optional.get(name, ()))
            }
            if len(kept) < len(block):
                self.note(COSMETIC, f"left out the {kind} fields {_names(block.keys() - kept.keys())}")
            block = kept
        return self._inside(block)

    def _inside(self, block: Block) -> Block | None:
        kind = block["type"]
        if kind == "image":
            block, problem = checked_image(block)
            if problem:
                self.note("image", f"an image {problem}")
        elif kind == "text" and any(
            "file_id" in c for c in block.get("citations") or () if isinstance(c, dict)
        ):
            self.note(COSMETIC, "left out the citation field file_id, which only responses have")
            cited = [_without(c, "file_id") for c in block["citations"] if isinstance(c, dict)]
            return block | {"citations": cited}
        elif kind in ("search_result", "mcp_tool_result") and isinstance(block.get("content"), list):
            content = [_as_text(part) for part in self.blocks(block["content"], "result")]
            return block | {"content": content} if content or kind != "search_result" else None
        elif kind == "compaction" and block.get("content") == "":
            self.note("blank_text", "left out an empty compaction block")
            return None
        return block

    def _call(self, block: Block) -> Block:
        if not isinstance(block.get("id"), str):
            block = block | {"id": json_text(block.get("id"))}
        if is_blank(block.get("name")):
            self.note("bad_block", "named a tool call that had no name")
            block = block | {"name": "unknown_tool"}
        given = block.get("input")
        if isinstance(given, dict):
            return block
        self.note("tool_input", "sent a tool's input as an object")
        if isinstance(given, str):
            with contextlib.suppress(msgspec.DecodeError, RecursionError):
                if isinstance(parsed := decode(given), dict):
                    return block | {"input": parsed}
        return block | {"input": {} if given in (None, "") else {"unparsed_input": given}}

    def _result(self, given: Block) -> Block:
        block = given | {"tool_use_id": json_text(given.get("tool_use_id"))}
        if block.get("status") not in ("running", "completed", "failed"):
            block.pop("status", None)
        failed = bool(block.get("is_error")) or block.get("status") == "failed"
        if "status" in block and "is_error" in block:
            block = _without(block, "is_error") | ({"status": "failed"} if failed else {})
        elif block.get("is_error") is not None:
            block["is_error"] = failed

        content = block.get("content")
        if isinstance(content, list):
            parts = self.blocks(content, "result")
            block["content"] = content = [_as_text(part) for part in parts] if failed else parts
            given = given | {"content": parts}
        elif content is not None:
            text = json_text(content)
            block["content"] = content = "" if is_blank(text) else text
        if failed and not content:
            block["content"] = "The tool failed and gave no message."
        if block != given:
            self.note("tool_result", "put a tool result's fields into the form that the API takes")
        return block


def _names(names: set[str]) -> str:
    return ", ".join(sorted(names))[:200]


def _without(fields: dict[str, Any], name: str) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if key != name}


def _text_or_nothing(text: str) -> Block | None:
    return None if is_blank(text) else text_block(text)


def _as_text(block: Block) -> Block:
    return block if block["type"] == "text" else text_block(block_text(block))
