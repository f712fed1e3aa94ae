"""The context that callers get."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from memstore._blocks import Block
from memstore._context.copier import Copier
from memstore._context.draft import Draft
from memstore._context.images import all_blocks
from memstore._context.items import UNSTORED
from memstore._context.preamble import Preamble
from memstore._values import Repair

MAX_MARKERS = 4


class Receipt(NamedTuple):
    """What the reply to a context is stored with."""

    session: str
    fingerprint: str
    as_stored: bool
    nudged: bool
    summaries: int
    estimate: int
    """The context's tokens, before the session's scale."""
    budget: int


class Context(Mapping[str, Any]):
    """The arguments of one request: `messages`, and `system` and `tools` when there are any.

    Pass it as `client.messages.create(model=..., max_tokens=..., **context)`. It is made of plain
    lists and dicts, which are the caller's to change.
    """

    __slots__ = ("_receipt", "_request", "fill", "last_seq", "omitted", "repairs", "tokens")

    tokens: int
    """The estimated size of the request."""
    fill: float
    """`tokens` as a share of the budget, from 0 to 1."""
    omitted: int
    """How many messages are neither here nor in the summary, because compaction is behind."""
    repairs: list[Repair]
    """What was changed so that the API accepts the request and it fits."""
    last_seq: int
    """The newest message's `seq`, or -1 if there is none. Give it to `append` as `after`."""

    def __init__(
        self,
        request: dict[str, Any],
        receipt: Receipt,
        *,
        tokens: int,
        omitted: int,
        repairs: list[Repair],
        last_seq: int,
    ) -> None:
        self._request = request
        self._receipt = receipt
        self.tokens = tokens
        self.fill = tokens / receipt.budget
        self.omitted = omitted
        self.repairs = repairs
        self.last_seq = last_seq

    @property
    def messages(self) -> list[Any]:
        """The request's messages. Typed loosely, so that they pass for the SDK's `MessageParam`."""
        messages: list[Any] = self._request["messages"]
        return messages

    def count_tokens(self, client: Any, model: str) -> int:
        """The exact size, from the API's `count_tokens`. It is a network call."""
        return int(client.messages.count_tokens(model=model, **self).input_tokens)

    async def count_tokens_async(self, client: Any, model: str) -> int:
        """`count_tokens` with an asyncio client."""
        return int((await client.messages.count_tokens(model=model, **self)).input_tokens)

    def __getitem__(self, name: str) -> Any:
        return self._request[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._request)

    def __len__(self) -> int:
        return len(self._request)

    def __repr__(self) -> str:
        return (
            f"<Context: {len(self.messages)} messages, {self.tokens} tokens ({self.fill:.0%}), "
            f"{self.omitted} omitted, {len(self.repairs)} repairs>"
        )


def request_from(preamble: Preamble, draft: Draft, copier: Copier, repairs: list[Repair]) -> dict[str, Any]:
    """A new copy of the request, with only its newest cache markers."""
    messages = copier.copies(draft.items)
    request = {"messages": messages, **preamble.request()}
    excess = preamble.markers + draft.markers - MAX_MARKERS
    if excess <= 0:
        return request

    marked: list[tuple[int, Block]] = []
    for item, message in zip(draft.items, messages, strict=True):
        if item.markers:
            marked += [(item.seq, block) for block in all_blocks(message["content"])]
    for name in ("tools", "system"):  # The caller's own markers go last.
        if isinstance(request.get(name), list):
            marked += [(UNSTORED, part) for part in request[name]]
    for seq, block in [pair for pair in marked if pair[1].get("cache_control") is not None][:excess]:
        del block["cache_control"]
        repairs.append(
            Repair(seq, "cache_marker", f"left out a cache marker, as at most {MAX_MARKERS} are allowed")
        )
    return request
