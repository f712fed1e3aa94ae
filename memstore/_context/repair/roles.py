"""The rules on which role may follow which, and on how a history ends."""

from memstore._context.items import UNSTORED, Item, user_item
from memstore._context.repair.server_tools import has_unanswered_call
from memstore._messages.blocks import THINKING, is_blank
from memstore._messages.text import quoted, text_of
from memstore._values import Repair

NUDGE = user_item("Continue.")
OPENER = user_item("(The conversation begins.)")


def ends_in_thinking(item: Item) -> bool:
    return item.thinks and item.blocks[-1]["type"] in THINKING


def without_thinking(item: Item) -> Item | None:
    blocks = [block for block in item.blocks if block["type"] not in THINKING]
    return item.revised(blocks) if blocks else None


def drop_unfinished_thinking(items: list[Item], repairs: list[Repair]) -> list[Item]:
    """A reply may not end in thinking. It loses all of it, since a part would count as modified."""
    if not any(item.thinks for item in items):
        return items
    kept: list[Item] = []
    for item in reversed(items):
        goes_on = kept and kept[-1].role == "assistant" and not kept[-1].nudged
        if goes_on or not ends_in_thinking(item):
            kept.append(item)
            continue
        repairs.append(
            Repair(item.seq, "unfinished_thinking", "left out the thinking of a reply that ends in it")
        )
        if rest := without_thinking(item):
            kept.append(rest)
    return kept[::-1]


def place_roles(
    items: list[Item], before: str | None, takes_system: bool, repairs: list[Repair]
) -> list[Item]:
    """Repeat the nudges that replies answered, and turn misplaced system messages into user text.

    A change of tools would do nothing as text, so it waits for the next place where it may stand.
    """
    placed: list[Item] = []
    waiting: list[Item] = []
    after = "assistant"
    followers = [after := after if item.role == "system" else item.role for item in reversed(items)]
    for item, after in zip(items, reversed(followers), strict=True):
        if item.nudged and before == item.role == "assistant":
            placed.append(NUDGE)
            before = "user"
        has_place = takes_system and before in ("user", "system") and after == "assistant"
        if has_place:
            placed += waiting
            waiting.clear()
        elif item.role == "system" and takes_system and item.changes_tools:
            if item.seq != UNSTORED:
                repairs.append(
                    Repair(item.seq, "system_message", "moved a change of tools to the next reply")
                )
            waiting.append(item)
            continue
        elif item.role == "system":
            item = _system_as_user(item, repairs)
        placed.append(item)
        before = item.role
    return placed + ([NUDGE] if waiting and before != "user" else []) + waiting


def _system_as_user(item: Item, repairs: list[Repair]) -> Item:
    text = text_of(item.message)
    if item.seq == UNSTORED:
        return item.revised(text, role="user")
    repairs.append(Repair(item.seq, "system_message", "sent a system message as user text"))
    return item.revised(quoted("system", "(a change of settings)" if is_blank(text) else text), role="user")


def finish(items: list[Item], before: str | None, prefill: bool, repairs: list[Repair]) -> list[Item]:
    """End on a user message, unless the model is meant to carry on its own."""
    if not items:
        return [] if before in ("user", "system") else [NUDGE]
    last = items[-1]
    if last.role != "assistant":
        return items
    if not (prefill or last.paused or has_unanswered_call(last.blocks)):
        repairs.append(Repair(last.seq, "ends_on_assistant", "added a short user message at the end"))
        return [*items, NUDGE]
    return items


def strip_prefill(item: Item, repairs: list[Repair]) -> Item:
    *blocks, last = item.blocks
    if last["type"] != "text" or not last["text"][-1].isspace():
        return item
    repairs.append(Repair(item.seq, "prefill", "left out the whitespace at the end of the last reply"))
    text = last["text"].rstrip()
    return item.revised(
        text if isinstance(item.message["content"], str) else [*blocks, last | {"text": text}]
    )
