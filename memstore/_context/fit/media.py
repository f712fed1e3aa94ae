"""Holds a request to its limits on bytes and images by leaving out the oldest images and documents."""

from memstore._context.items import Item
from memstore._context.repair.images import MAX_IMAGES
from memstore._context.runs import Run, Unfold
from memstore._messages.blocks import Block, map_blocks, text_block
from memstore._messages.text import block_text

_REPAIR = ("image", "left out an image or document, to stay within the limits on bytes and images")
_NOTE_BYTES = 400
_STEPS = 3


class _Excess:
    def __init__(self, size: int, images: int) -> None:
        self.size, self.images = size, images

    def taken_from(self, item: Item, kinds: tuple[str, ...] = ("image", "document")) -> Item:
        def lighter(block: Block) -> Block:
            if block["type"] not in kinds:
                return block
            size = len(block["source"]["data"]) - _NOTE_BYTES if block["source"]["type"] == "base64" else 0
            is_image = block["type"] == "image"
            if not (is_image and self.images > 0) and not (self.size > 0 and size > 0):
                return block
            self.size, self.images = self.size - size, self.images - is_image
            return text_block(f"[Left out, as the request has no room for it: {block_text(block)[:80]}]")

        is_needed = (item.images or item.media_bytes) and (self.size > 0 or self.images > 0)
        return item.revised(map_blocks(item.blocks, lighter), _REPAIR) if is_needed else item


def without_old_media(items: list[Item], most_bytes: int, prompt: int) -> list[Item]:
    """They go a third of a limit at a time, so that the start of the request holds still for a while.

    The newest round and the `prompt` lose no more than they must, and the prompt keeps its documents.
    """

    if Run in map(type, items):
        raise Unfold

    def excess() -> _Excess:
        size = sum(item.size for item in items)
        return _Excess(size - most_bytes, sum(item.images for item in items) - MAX_IMAGES)

    def rounded_up(amount: int, limit: int) -> int:
        return amount + -amount % max(1, limit // _STEPS) if amount > 0 else 0

    newest = max((index for index, item in enumerate(items) if item.role == "assistant"), default=0)
    over = excess()
    over = _Excess(rounded_up(over.size, most_bytes), rounded_up(over.images, MAX_IMAGES))
    items = [
        over.taken_from(item) if index < newest and not item.holds(prompt) else item
        for index, item in enumerate(items)
    ]
    over = excess()
    return [
        over.taken_from(item, ("image",)) if item.holds(prompt) else over.taken_from(item) for item in items
    ]
