"""Signatures that bind a thinking block to its text and to everything before it.

A signature holds a digest of the block's text, a digest of the conversation before it without its
thinking, and the number and the last of the thinking blocks before it. So the earlier thinking that
is sent must be a tail of what the block saw: the oldest may be left out, but none in between, and
none put back. It also names the model that wrote it. Nothing is remembered, so a signature outlives
the server that made it.
"""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from memstore.testing._refusals import Coded
from memstore.testing._schema import THINKING, Json, abandoned, as_blocks, is_summary

_OWN_SUMMARY = "stand-in."


def encode(value: object) -> bytes:
    return json.dumps(value, sort_keys=True).encode()


def _digest(value: object) -> str:
    return hashlib.sha256(encode(value)).hexdigest()[:16]


def essence(block: Json) -> Json:
    """A block or tool as the model sees it. A call's input is data, so it is left as it is."""
    kept = {name: value for name, value in block.items() if value is not None and name != "cache_control"}
    kind = kept.get("type")
    if kind in ("tool_result", "mcp_tool_result", "search_result", "content") and "content" in kept:
        kept["content"] = [essence(inner) for inner in as_blocks(kept["content"])]
    elif kind == "document" and "source" in kept:
        kept["source"] = essence(kept["source"])
    return kept


def fingerprint(content: Any) -> str:
    """Identifies a reply when it comes back, with or without its thinking."""
    return _digest([essence(block) for block in as_blocks(content) if block["type"] not in THINKING])


class Prefix:
    """Reads a well-formed request once, listing its bad signatures in `errors`; then signs the reply."""

    def __init__(self, request: Mapping[str, Any]) -> None:
        parts = as_blocks(request.get("system")), request.get("tools") or []
        self._opening = encode([[essence(item) for item in part] for part in parts])
        self._signer = _signer(str(request.get("model")))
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
                    self._verify_summary(f"messages.{n}.content.{m}", block)

    def sign(self, reply: list[Json]) -> None:
        """Fill in the signatures of the reply's thinking blocks."""
        left_out = abandoned(reply)
        for m, block in enumerate(reply):
            if block["type"] in THINKING:
                position = f"{self._hash.hexdigest()}.{self._depth}.{self._previous}"
                claims = f"{_text_digest(block)}.{position}@{self._signer}"
                block[_signature_field(block)] = f"{claims}.{_digest(claims)}"
                if m not in left_out:
                    self._add_thinking(claims)
            elif m not in left_out:
                self._add("assistant", block)

    def _restart(self) -> None:
        self._hash = hashlib.sha256(self._opening)
        self._depth = 0
        self._previous = ""
        self.errors: list[str] = []

    def _add(self, role: str, block: Json) -> None:
        if is_summary(block):
            self._restart()  # The API ignores what its own summary covers.
        # Block by block, because the API does not see where one message of a role ends and the next begins.
        self._hash.update(encode([role, essence(block)]))

    def _add_thinking(self, claims: str) -> None:
        self._depth += 1
        self._previous = _digest(claims)

    def _verify_summary(self, path: str, block: Json) -> None:
        """Only the stand-in's own signatures are checked, so a test can make up others."""
        if block["type"] != "compaction" or not (block.get("signature") or "").startswith(_OWN_SUMMARY):
            return
        if block["signature"] != signed_summary(block.get("content") or "")["signature"]:
            text = f"{path}: the `compaction` block's content is not what was signed"
            self.errors.append(Coded(text, "compaction_content_mismatch"))

    def _verify(self, path: str, block: Json, *, is_latest: bool) -> None:
        field = _signature_field(block)
        invalid = f"{path}: Invalid `{field}` in `{block['type']}` block"
        claims, _, seal = block[field].rpartition(".")
        position, _, signer = claims.partition("@")  # The first release's signatures name no model.
        if seal != _digest(claims) or signer not in (self._signer, ""):
            self.errors.append(invalid)
            return
        text, conversation, depth, previous = position.split(".")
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


def signed_summary(text: str) -> Json:
    """The block that answers a request for compaction."""
    return {"type": "compaction", "content": text, "signature": _OWN_SUMMARY + _digest(text)}


def _signer(model: str) -> str:
    """A Claude model uses another's thinking or drops it without an error, so they all sign alike."""
    return _digest("claude" if "claude" in model else model)


def _signature_field(block: Json) -> str:
    return "signature" if block["type"] == "thinking" else "data"


def _text_digest(block: Json) -> str:
    return _digest([block["type"], block.get("thinking")])
