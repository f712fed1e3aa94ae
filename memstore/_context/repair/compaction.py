"""The API's own summaries. It ignores all that precedes one, and a signed one must open the request."""

from memstore._context.items import Item
from memstore._messages.blocks import Block, is_api_summary, text_block
from memstore._messages.text import quoted
from memstore._values import Repair


def may_stay(item: Item, is_first: bool, hides_only_the_log: bool) -> bool:
    summaries = [block for block in item.blocks if is_api_summary(block)]
    if len(summaries) > 1:
        return False
    return (is_first and item.blocks[0] is summaries[0]) or (
        hides_only_the_log and not summaries[0].get("signature")
    )


def as_plain_summary(item: Item, repairs: list[Repair]) -> Item:
    def plain(block: Block) -> Block:
        return text_block(quoted("summary", block.get("content") or "")) if is_api_summary(block) else block

    said = "sent the API's summary as text, since what precedes it must be read too"
    return item.mended(list(map(plain, item.blocks)), repairs, "compaction", said)


def from_its_summary(item: Item, between: list[Item]) -> list[Item]:
    """A reply from its last summary on, with `between` just after that block."""
    at = max(index for index, block in enumerate(item.blocks) if is_api_summary(block))
    if not between:
        return [item.revised(item.blocks[at:])]
    rest = item.blocks[at + 1 :]
    summary = item.revised(item.blocks[at : at + 1])
    return [summary, *between, item.revised(rest)] if rest else [summary, *between]
