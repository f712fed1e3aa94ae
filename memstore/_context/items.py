"""A message as one agent would send it, with everything about it that a context needs to know."""

import copy
from collections.abc import Container, Sequence
from typing import Any, NamedTuple

from memstore._context.fit.clip import clip_message
from memstore._context.repair.fields import BLOCK_FIELDS
from memstore._context.repair.results import for_code
from memstore._messages.blocks import (
    SERVER_CALLS,
    THINKING,
    TOOL_CHANGES,
    Block,
    Message,
    all_blocks,
    blocks_of,
    calling_code,
    is_api_summary,
    is_server_result,
    map_blocks,
)
from memstore._messages.media import pdf_pages
from memstore._messages.plain import digest
from memstore._messages.rounds import Shape, shape_of
from memstore._messages.tokens import estimate_block, estimate_message
from memstore._messages.validate import encode
from memstore._redis.rows import Measured
from memstore._values import Repair

UNSTORED = -1
"""The `seq` of what memstore adds to a context."""


def without_marker(block: Block) -> Block:
    if "cache_control" not in block:
        return block
    unmarked = block | {}
    del unmarked["cache_control"]
    return unmarked


_BY_CONTENT = (
    *("images", "documents", "pages", "unseen_files", "media_bytes", "markers", "code_calls", "links"),
    *(
        "continues",
        "thinks",
        "uses_server",
        "has_sources",
        "cites",
        "names_tools",
        "changes_tools",
        "has_api_summary",
    ),
    *("native", "unclipped", "as_stored", "is_plain"),
)


class Extras(NamedTuple):
    """A stored message with what only Chat Completions can be sent, and what its files and sounds add.

    They count toward the limits, since a context does not know to which provider it will go.
    """

    stored: Message
    tokens: int
    size: int


class Item:
    """Never changed once made, since caches share them. The defaults are those of plain text."""

    shape: Shape
    role: str
    size: int
    """The bytes of its JSON."""
    digest: bytes
    """Of the message without its cache markers, which thinking is not bound to."""
    tokens: int
    images = documents = pages = media_bytes = markers = 0
    unseen_files = 0
    """Documents given by URL or id, whose size is a guess."""
    code_calls: tuple[str, ...] = ()
    """The calls that the server's code made."""
    thinks = uses_server = False
    continues = False
    """Whether it goes on with a server call of an earlier reply."""
    has_sources = cites = names_tools = changes_tools = has_api_summary = False
    links = False
    """Whether any of those five holds, so that how it is sent depends on what was sent before it."""

    offset = 0
    """The log's token total before this entry."""
    last_prompt = UNSTORED
    """The seq of the last prompt before it."""
    repairs: tuple[Repair, ...] = ()
    as_stored = False
    is_plain = False
    """Whether it needs no repair, as long as its calls and results are in pairs."""
    others: tuple[int, ...] = ()
    """The other entries that it holds blocks of."""
    fingerprint: str | None = None
    nudged = paused = is_mail = False
    summaries: int | None = None
    answers: int | None = None
    measured: Measured | None = None
    models: tuple[str, ...] = ()
    """The model that wrote it and the one that was asked, if known."""
    other_agent: str | None = None
    unbound = False
    """Whether something before its thinking, inside the message, has changed."""
    moves = False
    """Whether it follows the newest prompt, as the reminder does."""
    held: tuple[str, ...] = ()
    """The ids of its calls that were held back for approval."""
    lost_documents = 0
    """The tokens of its documents, if they were left out for being over the whole budget."""

    speaker: str | None = None
    label: str | None = None
    """The text of the block that names its speaker, for which Chat Completions has a field."""
    extras: Extras | None = None

    native: bytes | None = None
    """A framework's own item as JSON, if that is what will be sent."""
    leads = False
    """Whether it is a framework's reasoning, which may not be parted from what follows it."""
    unclipped: "Item | None" = None
    """Its results as stored, for a framework if the whole history fits, or for code that waits for them."""

    def __init__(self, message: Message, seq: int = UNSTORED, tokens: int | None = None) -> None:
        self.seq = seq
        self._measure(message, tokens)

    def _measure(self, message: Message, tokens: int | None = None) -> None:
        self.message = message
        self.role = message["role"]
        self.shape = shape_of(message)
        unmarked = encode(message)
        self.size = len(unmarked)
        self.tokens = tokens or estimate_message(message)
        content = message.get("content")
        if isinstance(content, list):
            for block in all_blocks(content):
                self._measure_block(block)
            if self.uses_server:
                begun = {block["id"] for block in content if block["type"] in SERVER_CALLS}
                needed = {
                    block.get("tool_use_id") if is_server_result(block) else calling_code(block)
                    for block in content
                    if block["type"] in BLOCK_FIELDS
                }
                self.continues = not needed <= begun | {None}
            if self.markers:
                unmarked = encode(message | {"content": map_blocks(content, without_marker)})
        self.digest = digest(unmarked)

    def _measure_block(self, block: Block) -> None:
        kind = block["type"]
        if block.get("cache_control") is not None:
            self.markers += 1
        if kind == "text":
            if block.get("citations"):
                self.cites = self.links = True
        elif kind == "tool_use":
            if calling_code(block) is not None:
                self.uses_server, self.code_calls = True, (*self.code_calls, block["id"])
        elif kind in ("image", "document"):
            self._measure_media(kind, block["source"])
        elif kind != "tool_result":
            by_server = kind in SERVER_CALLS or is_server_result(block)
            self.uses_server |= by_server and self.role == "assistant"
            self.thinks |= kind in THINKING
            self.has_sources |= kind in ("search_result", "web_search_tool_result", "web_fetch_tool_result")
            self.changes_tools |= kind in TOOL_CHANGES
            self.names_tools |= kind in (*TOOL_CHANGES, "tool_reference", "tool_search_tool_result")
            self.has_api_summary |= is_api_summary(block)
            self.links |= self.has_sources or self.names_tools or self.has_api_summary

    def _measure_media(self, kind: str, source: Block) -> None:
        is_inline = source["type"] == "base64"
        self.media_bytes += len(source["data"]) if is_inline else 0
        if kind == "image":
            self.images += 1
            return
        self.documents += 1
        self.has_sources = self.links = True
        self.pages += (is_inline and pdf_pages(source["data"])) or 0
        self.unseen_files += source["type"] in ("url", "file")

    @property
    def stands_alone(self) -> bool:
        """Whether what follows it cannot change how it is sent."""
        _, _, calls, results = self.shape
        is_paired = calls or results or self.uses_server
        return not (
            is_paired or self.thinks or self.images or self.nudged or self.repairs or self.role == "system"
        )

    @property
    def ends_a_turn(self) -> bool:
        return self.role == "assistant" and not (self.shape.calls or self.paused)

    @property
    def document_tokens(self) -> int:
        """Of a prompt's own documents."""
        has_some = self.documents and self.shape.prompt
        return sum(estimate_block(b) for b in self.blocks if b["type"] == "document") if has_some else 0

    @property
    def blocks(self) -> list[Block]:
        return blocks_of(self.message)

    def revised(
        self, content: Any, repair: tuple[str, str] | None = None, *, role: str | None = None
    ) -> "Item":
        """This item with other content, or itself if that is no change."""
        given = self.message.get("content")
        if role is None and content == given and (isinstance(given, str) or _same_types(content, given)):
            return self
        item = copy.copy(self)
        for name in vars(item).keys() & _BY_CONTENT:
            delattr(item, name)
        item._measure({"role": role, "content": content} if role else self.message | {"content": content})
        if item.role == "user":  # Its extras are among its blocks, while a reply's lie beside them.
            item.extras = None
        if item.thinks:
            end = max(i for i, block in enumerate(content) if block["type"] in THINKING)
            item.unbound |= content[:end] != self.blocks[:end]
        if repair and self.seq != UNSTORED:
            item.repairs += (Repair(self.seq, *repair),)
        return item

    def mended(self, blocks: list[Block], repairs: list[Repair], kind: str, detail: str) -> "Item":
        """`revised`, for a change that depends on the request, and so is noted among its `repairs`."""
        if blocks == self.blocks:
            return self
        repairs.append(Repair(self.seq, kind, detail))
        return self.revised(blocks)

    def but(self, **facts: Any) -> "Item":
        """A copy with the same message."""
        item = copy.copy(self)
        vars(item).update(facts)
        return item

    def with_extras(self, extras: Extras) -> "Item":
        return self.but(extras=extras, tokens=self.tokens + extras.tokens, size=self.size + extras.size)

    def without_extras(self) -> "Item":
        if not (extras := self.extras):
            return self
        repair = Repair(self.seq, "clipped", "left out what only Chat Completions is sent, to fit the limits")
        tokens, size = self.tokens - extras.tokens, self.size - extras.size
        return self.but(extras=None, tokens=tokens, size=size, repairs=(*self.repairs, repair))

    def holds(self, seq: int) -> bool:
        return seq != UNSTORED and (seq == self.seq or seq in self.others)

    def holding(self, others: "list[Item]") -> "Item":
        seqs = [seq for item in others for seq in (item.seq, *item.others) if seq != UNSTORED]
        return self.but(others=(*self.others, *seqs)) if seqs else self

    def clipped(self, tokens: int, *, keep_documents: bool = False) -> "Item":
        if self.tokens <= tokens or "content" not in self.message or self.changes_tools:
            return self
        if self.extras and self.extras.tokens:
            return self.without_extras().clipped(tokens, keep_documents=keep_documents)
        content = clip_message(self.message, tokens, self.seq, keep_documents)["content"]
        return self.revised(content, ("clipped", "clipped a message to fit the budget"))

    def for_code(self, calls: Container[str]) -> "Item":
        """With the results of these calls as the server's code takes them."""
        whole = self.unclipped or self
        wholes = {b["tool_use_id"]: b for b in whole.blocks if b["type"] == "tool_result"}
        item = self.revised(
            [
                for_code(wholes[block["tool_use_id"]], block)
                if type(block) is dict and block["type"] == "tool_result" and block["tool_use_id"] in calls
                else block
                for block in self.blocks
            ]
        )
        if item is not self and item.message == whole.message:
            item.as_stored, item.repairs = whole.as_stored, whole.repairs
        elif item is not self and not self.unclipped:
            item.repairs += (Repair(self.seq, "tool_result", "sent a result for running code as text"),)
        return item


def user_item(content: str | list[Block]) -> Item:
    """Something that memstore adds. It never counts as a prompt."""
    item = Item({"role": "user", "content": content})
    item.shape = item.shape._replace(prompt=False)
    return item


def _same_types(blocks: list[Block], others: Any) -> bool:
    """A `ForCode` is equal to the plain result that it was made from."""
    return [*map(type, blocks)] == [*map(type, others)]


def is_mid_loop(items: Sequence[Item], index: int) -> bool:
    """Whether the item is in the middle of a tool loop: a result, or mail that came after one."""
    while index >= 0 and items[index].is_mail:
        index -= 1
    return index >= 0 and bool(items[index].shape.results)
