"""The parts of a context in their order, and how they shrink when even the newest round is too large."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from memstore._context.fit.clip import water_level
from memstore._context.items import Item, user_item
from memstore._context.repair.images import MAX_IMAGES, all_blocks, map_blocks
from memstore._messages.blocks import Block, text_block
from memstore._messages.text import block_text, quoted, text_of
from memstore._values import Summary

SUMMARY_INTRO = "Summary of the conversation before this point:\n"
OPENING_NOTE = "\n(The first message above opened the conversation. It is not a new request.)"
"""Follows the summary, or the line that says what is left out, when the opening request is sent before it."""
ACKNOWLEDGEMENT = "Understood. I will continue from there."


def pins_item(pins: dict[str, str]) -> Item | None:
    blocks = [text_block(quoted("pinned", pins[name], name=name)) for name in sorted(pins)]
    return user_item(blocks) if blocks else None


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
    items: list[Item] = field(init=False)

    def __post_init__(self) -> None:
        self.items = [i for i in (self.opening, self.pins, self.summary, self.omission, self.prompt) if i]
        if self.merge and len(self.items) > 1:
            merged = user_item([block for item in self.items for block in item.blocks])
            merged.repairs = tuple(repair for item in self.items for repair in item.repairs)
            merged.shape = merged.shape._replace(prompt=bool(self.opening or self.prompt))
            self.items = [merged]

    @property
    def clippable(self) -> list[Item]:
        return [item for item in (self.opening, self.summary, self.prompt) if item]

    def clipped(self, tokens: int) -> "Head":
        opening, summary, prompt = (
            i and i.clipped(tokens) for i in (self.opening, self.summary, self.prompt)
        )
        return replace(self, opening=opening, summary=summary, prompt=prompt)

    def leaving_room(self, room: int) -> "Head":
        """Hold the opening and the prompt to half of `room`, or every later context would be squeezed."""
        level = water_level([item.tokens for item in (self.opening, self.prompt) if item], room // 2)
        opening, prompt = (item and item.clipped(level) for item in (self.opening, self.prompt))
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

    def clipped(self, room: int) -> "Parts":
        """Clip the largest items, so that all the clippable ones come to about `room` tokens."""
        level = water_level([item.tokens for item in self.clippable], room)
        return Parts(
            [item.clipped(level) for item in self.leading],
            self.head.clipped(level),
            [item.clipped(level) for item in self.tail],
        )

    def simpler_forms(self, max_size: int) -> "Iterator[Parts]":
        """Itself, then forms that give up more and more structure."""
        items = _within_media_limits(
            [i for i in (self.head.opening, self.head.prompt) if i] + self.tail, max_size
        )
        opening = self.head.opening and items.pop(0)
        prompt = self.head.prompt and items.pop(0)
        head = replace(self.head, opening=opening, prompt=prompt)
        yield Parts(self.leading, head, items)

        # Too many calls to fit even when emptied: the round is told as text.
        if self.tail:
            yield Parts(self.leading, head, [_as_one_text(self.tail)])
        if everything := self.head.clippable + self.tail:
            yield Parts(
                [], Head(pins=head.pins, omitted=head.omitted, end=head.end), [_as_one_text(everything)]
            )


def _as_one_text(items: list[Item]) -> Item:
    text = "\n".join(f"{item.role}: {text_of(item.message)}" for item in items)
    return items[-1].revised(text, ("clipped", "sent the newest messages as one text"), role="user")


def _within_media_limits(items: list[Item], max_size: int) -> list[Item]:
    """Leave out the oldest images and documents until the request's count and byte limits hold."""
    images = sum(item.images for item in items) - MAX_IMAGES
    size = sum(len(item.json) for item in items) - max_size

    def lighter(block: Block) -> Block:
        nonlocal images, size
        is_image = block["type"] == "image"
        if not (is_image and images > 0) and not (size > 0 and block["type"] in ("image", "document")):
            return block
        images -= is_image
        size -= len(str(block["source"].get("data", "")))
        return text_block(f"[Left out, as the request has no room for it: {block_text(block)[:200]}]")

    repair = ("image", "left out an image or document, to stay within the API's limits")
    return [
        item.revised(map_blocks(item.blocks, lighter), repair)
        if any(block["type"] in ("image", "document") for block in all_blocks(item.blocks))
        else item
        for item in items
    ]
