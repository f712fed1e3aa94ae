"""A message as one agent would send it, with everything about it that a context needs to know."""

import copy
from hashlib import blake2b
from typing import Any

from memstore._context.fit.clip import clip_message, clip_result_text
from memstore._context.repair.images import all_blocks, map_blocks
from memstore._context.repair.message import COSMETIC, Cleaner
from memstore._messages.blocks import (
    SERVER_CALLS,
    THINKING,
    Block,
    Message,
    blocks_of,
    ends_in_thinking,
    is_blank,
    is_server_result,
)
from memstore._messages.rounds import Shape, shape_of
from memstore._messages.text import quoted, text_of
from memstore._messages.tokens import estimate_message
from memstore._messages.validate import encode
from memstore._policy import Policy, result_limit
from memstore._redis.rows import Row
from memstore._values import Repair

UNSTORED = -1
"""The `seq` of what memstore adds to a context."""


def digest(data: bytes) -> bytes:
    return blake2b(data, digest_size=12).digest()


def without_marker(block: Block) -> Block:
    return {key: value for key, value in block.items() if key != "cache_control"}


class Item:
    """Never changed once made, since caches share them. The defaults are those of plain text."""

    shape: Shape
    role: str
    json: bytes
    digest: bytes
    """Of the message without its cache markers, which thinking is not bound to."""
    tokens: int
    images = markers = 0
    thinks = uses_server = False

    offset = 0
    """The log's token total before this entry."""
    last_prompt = UNSTORED
    """The seq of the last prompt before it."""
    repairs: tuple[Repair, ...] = ()
    as_stored = False
    fingerprint: str | None = None
    nudged = paused = False
    summaries: int | None = None
    other_agent: str | None = None
    unbound = False
    """Whether something before its thinking, inside the message, has changed."""

    native: bytes | None = None
    """A framework's own item as JSON, if that is what will be sent."""
    leads = False
    """Whether it is a framework's reasoning, which may not be parted from what follows it."""
    unclipped: "Item | None" = None
    """A framework's result as stored, which is sent if the whole history fits."""

    def __init__(self, message: Message, seq: int = UNSTORED, tokens: int | None = None) -> None:
        self.seq = seq
        self._measure(message, tokens)

    def _measure(self, message: Message, tokens: int | None = None) -> None:
        self.message = message
        self.role = message["role"]
        self.shape = shape_of(message)
        self.json = unmarked = encode(message)
        self.tokens = tokens or estimate_message(message)
        content = message.get("content")
        if isinstance(content, list):
            self._measure_blocks(content)
            if self.markers:
                unmarked = encode(message | {"content": map_blocks(content, without_marker)})
        self.digest = digest(unmarked)

    def _measure_blocks(self, content: list[Block]) -> None:
        for block in all_blocks(content):
            kind = block["type"]
            if kind == "image":
                self.images += 1
            elif kind != "text" and self.role == "assistant":
                self.thinks |= kind in THINKING
                by_server = (
                    "tool_id" in block.get("caller", ()) if kind == "tool_use" else is_server_result(block)
                )
                self.uses_server |= by_server or kind in SERVER_CALLS
            if block.get("cache_control") is not None:
                self.markers += 1

    @property
    def stands_alone(self) -> bool:
        """Whether it is sent as it is, whatever its neighbours are."""
        _, _, calls, results = self.shape
        is_paired = calls or results or self.uses_server
        return not (
            is_paired or self.thinks or self.images or self.nudged or self.repairs or self.role == "system"
        )

    @property
    def blocks(self) -> list[Block]:
        return blocks_of(self.message)

    def revised(
        self, content: Any, repair: tuple[str, str] | None = None, *, role: str | None = None
    ) -> "Item":
        """This item with other content, or itself if that is no change."""
        if role is None and content == self.message.get("content"):
            return self
        item = copy.copy(self)
        item.images = item.markers = 0
        item.native = item.unclipped = None
        item.thinks = item.uses_server = item.as_stored = False
        item._measure({"role": role, "content": content} if role else self.message | {"content": content})
        if item.thinks:
            end = max(i for i, block in enumerate(content) if block["type"] in THINKING)
            item.unbound |= content[:end] != self.blocks[:end]
        if repair and self.seq != UNSTORED:
            item.repairs += (Repair(self.seq, *repair),)
        return item

    def clipped(self, tokens: int) -> "Item":
        if self.tokens <= tokens or "content" not in self.message:
            return self
        content = clip_message(self.message, tokens, self.seq)["content"]
        return self.revised(content, ("clipped", "clipped a message to fit the budget"))


def user_item(content: str | list[Block]) -> Item:
    """Something that memstore adds. It never counts as a prompt."""
    item = Item({"role": "user", "content": content})
    item.shape = item.shape._replace(prompt=False)
    return item


def item_from_row(
    row: Row, agent: str | None, policy: Policy, native: str | None
) -> tuple[Item | None, list[Repair]]:
    """`seen_item`, within the policy's limits on size."""
    item, repairs = seen_item(row, agent, native)
    if item:
        item = _within_limits(item, policy)
        if item.role != row.message["role"]:
            item.shape = Shape("assistant")  # Another agent's reply ends a round, and prompts nothing.
    return item, repairs


def seen_item(row: Row, agent: str | None, native: str | None) -> tuple[Item | None, list[Repair]]:
    """The row as `agent` sees it. Where it sees nothing, the repairs say why, unless that is as meant.

    A row of the format `native` is sent as the framework stored it, so it is not repaired for Claude.
    """
    message = row.message
    other = row.agent if agent is not None and row.agent not in (None, agent) else None
    if native and (item := _native_item(row, native, other)):
        return item, []
    if row.mail:
        if row.mail["to"] != agent:
            return None, []
        labels = {"from": row.mail["sender"], "kind": row.mail["kind"], "id": row.mail["id"]}
        message = {"role": "user", "content": quoted("mail", text_of(message), **labels)}
    elif other and message["role"] == "assistant":
        if is_blank(text := text_of(message)):
            return None, []
        message = {"role": "user", "content": quoted("agent", text, name=other)}

    cleaner = Cleaner(row.seq)
    cleaned = cleaner.message(message)
    if cleaned is None:
        return None, cleaner.repairs
    unchanged = message is row.message and not row.redacted
    item = Item(cleaned, row.seq, row.tokens if unchanged and not (cleaner.repairs or row.native) else None)
    item.offset, item.last_prompt, item.repairs = row.total - row.tokens, row.prompt, tuple(cleaner.repairs)
    item.fingerprint, item.nudged, item.summaries = row.fingerprint, row.nudged, row.summaries
    item.paused, item.other_agent, item.unbound = row.stop_reason == "pause_turn", other, cleaner.unbound
    item.as_stored = unchanged and (not item.repairs or all(r.kind == COSMETIC for r in item.repairs))
    return item, []


def _native_item(row: Row, native: str, other_agent: str | None) -> Item | None:
    role, shape = row.message["role"], shape_of(row.message)
    is_anothers = other_agent and (role == "assistant" or shape.results)
    if not row.native or row.native["format"] != native or "item" not in row.native or is_anothers:
        return None
    item = Item(Cleaner(row.seq).message(row.message) or {"role": role, "content": ""}, row.seq, row.tokens)
    item.shape, item.native, item.leads = shape, encode(row.native["item"]), ends_in_thinking(row.message)
    item.offset, item.last_prompt, item.as_stored = row.total - row.tokens, row.prompt, True
    return item


def _within_limits(stored: Item, policy: Policy) -> Item:
    item = stored
    if item.shape.results and item.tokens > (limit := result_limit(policy)):
        blocks = [
            clip_result_text(b, limit, item.seq) if b["type"] == "tool_result" else b for b in item.blocks
        ]
        item = item.revised(blocks, ("clipped", "clipped a tool result to max_result_tokens"))
    if stored.native and item is not stored and stored.tokens <= policy.context_tokens:
        item.unclipped = stored
    return item.clipped(policy.context_tokens) if item.tokens > policy.context_tokens else item
