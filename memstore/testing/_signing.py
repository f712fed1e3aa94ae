"""Signatures that bind a thinking block to its text and to everything before it.

A signature holds a digest of the block's text, a digest of the conversation before it without its
thinking, and the number and the last of the thinking blocks before it. So the earlier thinking that
is sent must be a tail of what the block saw: the oldest may be left out, but none in between, and
none put back. Nothing is remembered, so a signature outlives the server that made it.
"""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from memstore.testing._schema import THINKING, Json, as_blocks


def _encode(value: object) -> bytes:
    return json.dumps(value, sort_keys=True).encode()


def _digest(value: object) -> str:
    return hashlib.sha256(_encode(value)).hexdigest()[:16]


def _essence(block: Json) -> Json:
    """A block or tool as the model sees it. A call's input is data, so it is left as it is."""
    kept = {name: value for name, value in block.items() if value is not None and name != "cache_control"}
    kind = kept.get("type")
    if kind in ("tool_result", "mcp_tool_result", "search_result", "content") and "content" in kept:
        kept["content"] = [_essence(inner) for inner in as_blocks(kept["content"])]
    elif kind == "document" and "source" in kept:
        kept["source"] = _essence(kept["source"])
    return kept


def fingerprint(content: Any) -> str:
    """Identifies a reply when it comes back, with or without its thinking."""
    return _digest([_essence(block) for block in as_blocks(content) if block["type"] not in THINKING])


class Prefix:
    """Reads a well-formed request once, listing its bad signatures in `errors`; then signs the reply."""

    def __init__(self, request: Mapping[str, Any]) -> None:
        parts = as_blocks(request.get("system")), request.get("tools") or []
        self._opening = _encode([[_essence(item) for item in part] for part in parts])
        self._restart()
        binding = (request.get("thinking") or {}).get("block_binding")
        self._drops = isinstance(binding, dict) and binding.get("prefix_mismatch_behavior") == "drop_block"
        messages = request["messages"]
        latest = max((n for n, message in enumerate(messages) if message["role"] == "assistant"), default=-1)
        for n, message in enumerate(messages):
            for m, block in enumerate(as_blocks(message.get("content"))):
                if block["type"] in THINKING:
                    self._verify(f"messages.{n}.content.{m}", block, is_latest=n == latest)
                else:
                    self._add(message["role"], block)

    def sign(self, reply: list[Json]) -> None:
        """Fill in the signatures of the reply's thinking blocks."""
        for block in reply:
            if block["type"] in THINKING:
                claims = f"{_text_digest(block)}.{self._hash.hexdigest()}.{self._depth}.{self._previous}"
                block[_signature_field(block)] = f"{claims}.{_digest(claims)}"
                self._add_thinking(claims)
            else:
                self._add("assistant", block)

    def _restart(self) -> None:
        self._hash = hashlib.sha256(self._opening)
        self._depth = 0
        self._previous = ""
        self.errors: list[str] = []

    def _add(self, role: str, block: Json) -> None:
        if block["type"] == "compaction" and block.get("content"):
            self._restart()  # The API ignores what its own summary covers.
        # Block by block, because the API does not see where one message of a role ends and the next begins.
        self._hash.update(_encode([role, _essence(block)]))

    def _add_thinking(self, claims: str) -> None:
        self._depth += 1
        self._previous = _digest(claims)

    def _verify(self, path: str, block: Json, *, is_latest: bool) -> None:
        field = _signature_field(block)
        invalid = f"{path}: Invalid `{field}` in `{block['type']}` block"
        claims, _, seal = block[field].rpartition(".")
        if seal != _digest(claims):
            self.errors.append(invalid)
            return
        text, conversation, depth, previous = claims.split(".")
        follows = self._depth == 0 or (self._previous == previous and self._depth <= int(depth))
        if text != _text_digest(block):
            self.errors.append(
                f"{path}: `thinking` or `redacted_thinking` blocks in the latest assistant message cannot be "
                "modified. These blocks must remain as they were in the original response."
                if is_latest
                else invalid
            )
        elif conversation != self._hash.hexdigest() or not follows:
            if self._drops:
                return
            self.errors.append(
                f"{invalid}. The block is bound to a different conversation. Remove the block, or set "
                '`thinking.block_binding.prefix_mismatch_behavior` to "drop_block".'
            )
        self._add_thinking(claims)


def _signature_field(block: Json) -> str:
    return "signature" if block["type"] == "thinking" else "data"


def _text_digest(block: Json) -> str:
    return _digest([block["type"], block.get("thinking")])
