"""A context as the SDK's items. memstore chooses what is in it. The Responses API's own rules are here."""

from typing import NamedTuple

from memstore import Context
from memstore.integrations._blocks import Message, blocks_in
from memstore.integrations.openai_agents._translate import Item, to_items, to_message

_REMINDER = "<nag-reminder>"


class _Sent(NamedTuple):
    item: Item
    message: Message
    """What it stands for, or is a part of."""
    seq: int | None
    is_native: bool

    @property
    def is_reasoning(self) -> bool:
        return self.item.get("type") == "reasoning"

    @property
    def is_reminder(self) -> bool:
        return self.seq is None and str(self.item.get("content")).startswith(_REMINDER)

    def ids(self, kind: str, field: str) -> list[str]:
        """Of the call that it makes or answers."""
        return [
            block[field]
            for block in blocks_in(self.message if self.is_native else to_message(self.item), kind)
        ]


def items_of(message: Message, native: Item | None) -> list[Item]:
    return to_items(message) if native is None else [native]


def sendable(context: Context) -> list[Item]:
    """Items that are valid as stored pass unchanged."""
    natives = context.natives
    if len(own := [item for item in natives if item and item.get("type") != "reasoning"]) == len(natives):
        return own
    sent = [
        _Sent(item, message, seq, native is not None)
        for message, native, seq in zip(context.messages, natives, context.seqs, strict=True)
        for item in items_of(message, native)
    ]
    return _with_reasoning_paired(_with_pairs_of_one_kind(_with_reminder_placed(sent)))


def _with_reminder_placed(sent: list[_Sent]) -> list[_Sent]:
    """The SDK reads the history before it adds a run's input. So unless the history ends among a turn's
    calls, the reminder leaves the last prompt and goes at the end, next to the coming one."""
    is_between_turns = bool(sent) and "role" in sent[-1].item
    return sorted(sent, key=lambda each: each.is_reminder) if is_between_turns else sent


def _with_pairs_of_one_kind(sent: list[_Sent]) -> list[_Sent]:
    """What memstore translates or clips is a function's call or output, so its partner must be one too."""
    made_at: dict[str, int] = {}
    for index, each in enumerate(sent):
        if isinstance(each.message["content"], str):
            continue
        made_at |= dict.fromkeys(each.ids("tool_use", "id"), index)
        for call in filter(made_at.__contains__, each.ids("tool_result", "tool_use_id")):
            if each.is_native != sent[made_at[call]].is_native:
                sent[made_at[call]], sent[index] = _as_function(sent[made_at[call]]), _as_function(each)
    return sent


def _as_function(sent: _Sent) -> _Sent:
    if str(sent.item.get("type")).startswith("function_call"):
        return sent
    return sent._replace(item=to_items(to_message(sent.item))[0], is_native=False)


def _with_reasoning_paired(sent: list[_Sent]) -> list[Item]:
    """The API knows by their ids which items came after reasoning, and wants all of them or none.

    So reasoning that has lost what followed it is left out, and what may have lost its reasoning goes
    without its id.
    """
    kept: list[_Sent] = []
    for each in reversed(sent):
        if not each.is_reasoning or (kept and kept[-1].is_native and kept[-1].message["role"] == "assistant"):
            kept.append(each)
    reasons = any(each.is_reasoning for each in kept)
    items, lost, previous = [], False, -1
    for each in reversed(kept):
        item = each.item
        if each.is_reasoning or each.message["role"] != "assistant":
            lost = False
        elif not each.is_native or (reasons and each.seq != previous + 1):
            lost = True
        if lost and ("role" in item or each.ids("tool_use", "id")):
            item = {name: value for name, value in item.items() if name != "id"}
        items.append(item)
        previous = previous if each.seq is None else each.seq
    return items
