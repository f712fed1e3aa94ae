"""Mends what can be judged from one message alone. What is already valid comes back equal."""

import contextlib
from typing import Any

import msgspec

from memstore._context.repair.documents import checked_document
from memstore._context.repair.fields import (
    BLOCK_FIELDS,
    CITATION_FIELDS,
    OUTCOME_FIELDS,
    PLACES,
    SYSTEM_MESSAGE_FIELDS,
)
from memstore._context.repair.foreign import FOREIGN_CITATIONS, is_foreign, translated
from memstore._context.repair.images import checked_image
from memstore._context.repair.results import as_text, unmixed
from memstore._messages.blocks import (
    SERVER_CALLS,
    THINKING,
    Block,
    Message,
    is_blank,
    is_server_result,
    text_block,
)
from memstore._messages.plain import LONGEST_TOOL_NAME
from memstore._messages.text import block_text, json_text
from memstore._messages.validate import decode
from memstore._values import Repair

HARMLESS = ("stray_field", "cache_marker", "fallback")
"""Repairs that no accepted request could have done without, so they leave later thinking valid."""
MARKERS = [{"type": "ephemeral"} | ttl for ttl in ({}, {"ttl": "5m"}, {"ttl": "1h"})]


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
            self.note("stray_field", f"left out the fields {_names(message.keys() - cleaned.keys())}")
        if isinstance(content, list):
            given, content = content, self.blocks(self._after_fallback(content), role)
            if self.repairs and content != given:  # A server call may have lost its result.
                content = self._after_fallback(content)
            cleaned["content"] = content
        if content and (isinstance(content, list) or not is_blank(content)):
            return cleaned
        if cleaned.get("output_config"):
            return {key: value for key, value in cleaned.items() if key != "content"}
        self.note("empty_message", "left out a message with nothing in it")
        return None

    def _after_fallback(self, blocks: list[Block]) -> list[Block]:
        """What the first model thought, and the calls that it left open, are void."""
        for last in reversed(range(len(blocks))):
            if blocks[last]["type"] == "fallback":
                break
        else:
            return blocks
        answered = [block.get("tool_use_id") for block in blocks if is_server_result(block)]
        kept = [
            block
            for block in blocks[:last]
            if block["type"] not in (*THINKING, "tool_use")
            and (block["type"] not in SERVER_CALLS or block.get("id") in answered)
        ]
        if len(kept) < last:
            self.note("fallback", "left out the thinking and the open calls from before a fallback")
        return kept + blocks[last:]

    def blocks(self, blocks: list[Any], place: str) -> list[Block]:
        return [cleaned for block in blocks if (cleaned := self._block(block, place)) is not None]

    def _block(self, block: Any, place: str) -> Block | None:
        if not isinstance(block, dict) or not isinstance(block.get("type"), str):
            self.note("bad_block", "sent a value that is not a block as text")
            return _text_or_nothing("" if block is None else json_text(block))
        kind = block["type"]
        if kind != "text" and is_foreign(block):
            self.note("foreign_block", f"the API has no such {kind} block, so its nearest form is sent")
            return self._block(nearest, place) if (nearest := translated(block)) else None
        fields = BLOCK_FIELDS.get(kind)
        if fields is None:
            return block
        if place not in PLACES[kind]:
            self.note("bad_block", f"a {kind} block cannot stand in a {place}, so only its text is sent")
            return _text_or_nothing(block_text(block))
        if kind == "text" and is_blank(block_text(block)):
            self.note("blank_text", "left out a blank text block")
            return None
        if kind in THINKING and is_blank(block.get("signature" if kind == "thinking" else "data")):
            self.note("unsigned_thinking", "left out thinking that has no signature")
            return None
        if kind in THINKING and any(repair.kind not in HARMLESS for repair in self.repairs):
            self.unbound = True
        elif kind == "tool_use" or kind in SERVER_CALLS:
            block = self._call(block)
        elif kind == "tool_result":
            block = self._result(block)

        if not fields.are_in(block) or (is_server_result(block) and not _has_whole_outcomes(block)):
            self.note("bad_block", f"a {kind} block lacks a field that it needs, so only its text is sent")
            return _text_or_nothing(block_text(block))
        if len(block) > len(fields.required):
            kept = fields.only(block)
            if len(kept) < len(block):
                self.note("stray_field", f"left out the {kind} fields {_names(block.keys() - kept.keys())}")
            block = kept
            if block.get("cache_control") is not None and block["cache_control"] not in MARKERS:
                self.note("cache_marker", "left out a malformed cache marker")
                block = _without(block, "cache_control")
        return self._inside(block)

    def _inside(self, block: Block) -> Block | None:
        kind = block["type"]
        if kind == "text":
            return block if block.get("citations") is None else self._citing(block)
        if kind == "image":
            block, problem = checked_image(block)
            if problem:
                self.note("image", f"an image {problem}")
        elif kind == "document":
            if isinstance(parts := block["source"].get("content"), list):
                block = block | {"source": block["source"] | {"content": self._parts(parts, "image")}}
            block, problem = checked_document(block)
            if problem:
                self.note("document", f"a document {problem}")
        elif kind == "search_result":
            return block | {"content": parts} if (parts := self._parts(block["content"])) else None
        elif kind == "mcp_tool_result" and isinstance(block.get("content"), list):
            return block | {"content": self._parts(block["content"])}
        elif kind == "compaction" and block.get("content") == "":
            self.note("blank_text", "left out an empty compaction block")
            return None
        return block

    def _parts(self, parts: list[Any], *kept: str) -> list[Block]:
        """For a place that takes text, and the `kept` types."""
        return [part if part["type"] in kept else as_text(part) for part in self.blocks(parts, "result")]

    def _citing(self, block: Block) -> Block:
        citations = []
        for citation in block["citations"]:
            kind = citation.get("type") if isinstance(citation, dict) else None
            fields = CITATION_FIELDS.get(kind) if isinstance(kind, str) else None
            if fields and fields.are_in(citation):
                nulls = dict.fromkeys(name for name in fields.required if name not in citation)
                citations.append(fields.only(citation) | nulls)
            elif fields or not isinstance(kind, str) or kind in FOREIGN_CITATIONS:
                self.note("citation", "left out a citation that is not in the API's form")
            else:
                citations.append(citation)
        if len(citations) == len(block["citations"]) and citations != block["citations"]:
            self.note("stray_field", "gave citations the fields of a request, not those of a response")
        return (
            block | {"citations": citations}
            if citations or not block["citations"]
            else _without(block, "citations")
        )

    def _call(self, block: Block) -> Block:
        if not isinstance(block.get("id"), str):
            block = block | {"id": json_text(block.get("id"))}
        if is_blank(block.get("name")):
            self.note("bad_block", "named a tool call that had no name")
            block = block | {"name": "unknown_tool"}
        elif len(block["name"]) > LONGEST_TOOL_NAME:
            self.note("bad_block", f"shortened a tool's name to {LONGEST_TOOL_NAME} characters")
            block = block | {"name": block["name"][:LONGEST_TOOL_NAME]}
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
            block["content"] = content = [as_text(part) for part in parts] if failed else unmixed(parts)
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


def _has_whole_outcomes(result: Block) -> bool:
    """Another provider's search results, for one, lack the part that the API encrypts."""
    content = result.get("content")
    return all(
        fields.are_in(outcome)
        for outcome in (content if isinstance(content, list) else [content])
        if isinstance(outcome, dict) and (fields := OUTCOME_FIELDS.get(str(outcome.get("type"))))
    )
