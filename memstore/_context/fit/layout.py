"""The parts of a context in their order, and how they shrink when even the newest round is too large."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from memstore._context.fit.clip import water_level
from memstore._context.items import UNSTORED, Item, user_item
from memstore._messages.blocks import text_block
from memstore._messages.text import quoted, reminder_text, text_of
from memstore._values import Summary

SUMMARY_INTRO = "Summary of the conversation before this point:\n"
OPENING_NOTE = "\n(The first message above opened the conversation. It is not a new request.)"
"""Follows the summary, or the line that says what is left out, when the opening request is sent before it."""
ACKNOWLEDGEMENT = "Understood. I will continue from there."


def pins_item(pins: dict[str, str]) -> Item | None:
    blocks = [text_block(quoted("pinned", pins[name], name=name)) for name in sorted(pins)]
    return user_item(blocks) if blocks else None


def reminder_item(text: str) -> Item:
    return Item({"role": "system", "content": reminder_text(text)}).but(moves=True)


def summary_item(text: str, identifiers: tuple[str, ...] = ()) -> Item:
    if identifiers:
        text += "\n\nIdentifiers seen: " + " ".join(identifiers)
    return user_item(SUMMARY_INTRO + quoted("summary", text))


def stored_summary_item(summary: Summary) -> Item:
    return summary_item(summary.text, summary.identifiers)


def omission_item(count: int) -> Item:
    return user_item(
        f"[{count} earlier message{'s are' if count > 1 else ' is'} left out here to save space.]"
    )


@dataclass
class Head:
    """What goes before the newest messages."""

    opening: Item | None = None
    pins: Item | None = None
    summary: Item | None = None
    omission: Item | None = None
    prompt: Item | None = None
    """The prompt of the turn that the cut fell in."""
    omitted: int = 0
    end: int = 0
    """The seq from which the log itself follows."""
    merge: bool = False
    """Send them as one message, when messages are rationed."""
    explains_opening: bool = True
    asking: int = UNSTORED
    """The seq of the prompt that waits for its answer, here or later. Its documents are never left out."""
    items: list[Item] = field(init=False)

    def __post_init__(self) -> None:
        gap = [item for item in (self.summary, self.omission) if item]
        self.explains_opening &= bool(self.opening and gap)
        if self.explains_opening:
            gap[-1] = gap[-1].revised(gap[-1].message["content"] + OPENING_NOTE)
        self.items = [item for item in (self.opening, self.pins, *gap, self.prompt) if item]
        if self.merge and len(self.items) > 1:
            merged = user_item([block for item in self.items for block in item.blocks]).holding(self.items)
            merged.repairs = tuple(repair for item in self.items for repair in item.repairs)
            merged.shape = merged.shape._replace(prompt=bool(self.opening or self.prompt))
            self.items = [merged]

    @property
    def clippable(self) -> list[Item]:
        return [item for item in (self.opening, self.summary, self.prompt) if item]

    def clip(self, item: Item, tokens: int) -> Item:
        return item.clipped(tokens, keep_documents=item.holds(self.asking))

    def clipped(self, tokens: int) -> "Head":
        opening, summary, prompt = (
            i and self.clip(i, tokens) for i in (self.opening, self.summary, self.prompt)
        )
        return replace(self, opening=opening, summary=summary, prompt=prompt)

    def leaving_room(self, room: int) -> "Head":
        """Hold the opening and the prompt to half of `room`, or every later context would be squeezed."""
        level = water_level([item.tokens for item in (self.opening, self.prompt) if item], room // 2)
        opening, prompt = (item and self.clip(item, level) for item in (self.opening, self.prompt))
        return replace(self, opening=opening, prompt=prompt)


@dataclass
class Parts:
    leading: list[Item]
    """Stored system messages, which go to `system`."""
    head: Head
    tail: list[Item]

    @property
    def clippable(self) -> list[Item]:
        return self.leading + self.head.clippable + self.tail

    @property
    def kept_documents(self) -> int:
        """The tokens of the documents in the prompt that waits for its answer."""
        return sum(item.document_tokens for item in self.clippable if item.holds(self.head.asking))

    def clipped(self, room: int) -> "Parts":
        """Clip the largest items, so that all the clippable ones come to about `room` tokens."""
        head, kept = self.head, self.kept_documents
        sizes = [item.tokens - kept * item.holds(head.asking) for item in self.clippable]
        level = water_level(sizes, room - kept)
        return Parts(
            [item.clipped(level) for item in self.leading],
            head.clipped(level),
            [head.clip(item, level) for item in self.tail],
        )

    def simpler_forms(self) -> "Iterator[Parts]":
        """Itself, then forms that give up more and more structure."""
        yield self
        head = self.head
        asked = [item for item in self.clippable if item.holds(head.asking) and item.document_tokens]

        # Too many calls to fit even when emptied: the round is told as text.
        if tail := [item for item in self.tail if item not in asked]:
            yield Parts(
                self.leading, head, [*(item for item in asked if item in self.tail), _as_one_text(tail)]
            )
        if everything := [item for item in head.clippable + self.tail if item not in asked]:
            bare = Head(pins=head.pins, omitted=head.omitted, end=head.end, asking=head.asking)
            yield Parts([], bare, [*asked, _as_one_text(everything)])


def _as_one_text(items: list[Item]) -> Item:
    text = "\n".join(f"{item.role}: {text_of(item.message)}" for item in items)
    return items[-1].revised(text, ("clipped", "sent the newest messages as one text"), role="user")
