"""Entries as the items that one agent sends, and the repairs that keep the Responses API's pairs whole."""

from typing import NamedTuple

from memstore._blocks import Message, blocks_of_type
from memstore._context.clip import clip_text
from memstore._context.items import item_from_row
from memstore._context.tool_results import UNKNOWN_OUTCOME
from memstore._policy import Policy
from memstore._quoting import quoted
from memstore._rounds import shape_of
from memstore._rows import Row
from memstore._text import text_of
from memstore._tokens import estimate_message
from memstore.integrations.openai_agents._translate import FORMAT, Item, output_item, to_entry, to_items

_FRAME = estimate_message({"role": "user", "content": [{"type": "tool_result", "content": ""}]})
_TEXT_OUTPUTS = ("function_call_output", "custom_tool_call_output")


class Piece(NamedTuple):
    """An item, with what it does in the conversation."""

    item: Item
    tokens: int
    message: Message
    """Its translation."""
    seq: int = -1
    call: str | None = None
    result: str | None = None
    is_native: bool = False
    is_redacted: bool = False
    other_agent: str | None = None

    @property
    def role(self) -> str:
        return str(self.message["role"])

    @property
    def text(self) -> str:
        return text_of(self.message)

    @property
    def is_reasoning(self) -> bool:
        return self.item.get("type") == "reasoning"

    def clipped(self, tokens: int) -> "Piece":
        """Within about `tokens`, as text. For a message, or a function's output."""
        if self.tokens <= tokens:
            return self
        text = self.text.removeprefix("[result] ") if self.result else self.text
        text = clip_text(text, max(0, tokens - _FRAME), self.seq)
        item = self.item | {"output": text} if self.result else {"role": self.role, "content": text}
        return new_piece(item, self.seq)._replace(is_native=self.is_native, other_agent=self.other_agent)

    def with_output_within(self, tokens: int) -> "Piece":
        return self.clipped(tokens) if self.result and self.item.get("type") in _TEXT_OUTPUTS else self


def _piece(item: Item, message: Message, tokens: int, seq: int, *, is_native: bool = False) -> Piece:
    if isinstance(message.get("content"), str):
        return Piece(item, tokens, message, seq, is_native=is_native)
    shape = shape_of(message)
    call, result = (next(iter(ids), None) for ids in (shape.calls, shape.results))
    return Piece(item, tokens, message, seq, call, result, is_native)


def new_piece(item: Item, seq: int = -1) -> Piece:
    message = to_entry(item, "an item").message
    return _piece(item, message, estimate_message(message), seq)


def said(text: str, seq: int = -1) -> Piece:
    return new_piece({"role": "user", "content": text}, seq)


def pieces_of(row: Row, agent: str | None, policy: Policy) -> list[Piece]:
    """The SDK's own item as it was stored, or else what `agent` would see of the row, translated."""
    other = row.agent if agent is not None and row.agent not in (None, agent) else None
    is_shared = row.message["role"] != "assistant" and not blocks_of_type(row.message, "tool_result")
    if row.native and row.native["format"] == FORMAT and "item" in row.native and (is_shared or not other):
        return [_piece(row.native["item"], row.message, row.tokens, row.seq, is_native=True)]
    seen, _ = item_from_row(row, agent, policy)
    return [
        new_piece(item, row.seq)._replace(is_redacted=row.redacted, other_agent=other)
        for item in (to_items(seen.message) if seen else [])
    ]


def mended(pieces: list[Piece], *, is_cut: bool) -> list[Piece]:
    """What the API accepts. Valid pieces pass unchanged. `is_cut` says that others came before them."""
    return _with_reasoning_paired(_with_calls_paired(pieces), is_cut)


def _with_calls_paired(pieces: list[Piece]) -> list[Piece]:
    """An output with no call is told as text. The SDK's open calls stay: it resumes or drops them."""
    kept: list[Piece] = []
    made_at: dict[str, int] = {}
    open_calls: dict[str, int] = {}
    for piece in pieces:
        if piece.call:
            made_at[piece.call] = open_calls[piece.call] = len(kept)
        elif piece.result and piece.result not in made_at:
            piece = _as_text(piece)
        elif piece.result:
            at = open_calls.pop(piece.result, made_at[piece.result])
            if piece.is_native != kept[at].is_native:  # Then one is a function's, and the other may not be.
                kept[at], piece = _as_function(kept[at]), _as_function(piece)
        kept.append(piece)
    for call_id, at in sorted(open_calls.items(), key=lambda pair: -pair[1]):
        if not kept[at].is_native:
            kept.insert(at + 1, new_piece(output_item(call_id, UNKNOWN_OUTCOME)))
    return kept


def _as_text(output: Piece) -> Piece:
    if output.other_agent:
        return said(quoted("agent", output.text, name=output.other_agent), output.seq)
    return said(f"A result whose call is not shown: {output.text}", output.seq)


def _as_function(piece: Piece) -> Piece:
    if str(piece.item.get("type")).startswith("function_call"):
        return piece
    return piece._replace(item=to_items(to_entry(piece.item, "an item").message)[0], is_native=False)


def _with_reasoning_paired(pieces: list[Piece], is_cut: bool) -> list[Piece]:
    """The API knows by their ids which items came after reasoning, and wants all of them or none.

    So reasoning that has lost what followed it is left out, and what has lost its reasoning goes
    without its id.
    """
    kept: list[Piece] = []
    for piece in reversed(pieces):
        if not piece.is_reasoning or (kept and kept[-1].is_native and kept[-1].role == "assistant"):
            kept.append(piece)
    kept.reverse()

    lost = is_cut and any(piece.is_reasoning for piece in kept)
    for index, piece in enumerate(kept):
        if piece.is_reasoning or piece.role != "assistant":
            lost = False
        elif piece.is_redacted:
            lost = True
        elif lost and (piece.call or "role" in piece.item):
            kept[index] = piece._replace(item={k: v for k, v in piece.item.items() if k != "id"})
    return kept
