"""Where a log's tools were added and removed. The state lists them, since they hold past any cut."""

from collections.abc import Iterable, Iterator
from hashlib import blake2b

import msgspec

from memstore._messages.blocks import TOOL_CHANGES, Block, Message, blocks_of_type, changed_tool
from memstore._redis.state import TOOL_CHANGES_KEPT, BadField


def changes_in(message: Message) -> list[Block]:
    return blocks_of_type(message, *TOOL_CHANGES) if message["role"] == "system" else []


def labels_in(message: Message) -> Iterator[str]:
    """A hash for each tool that it changes, so that a redaction leaves no name in the state."""
    names = dict.fromkeys(map(changed_tool, changes_in(message)))
    return (blake2b(name.encode(), digest_size=6).hexdigest() for name in names)


def note_changes(known: dict[str, list[int]], message: Message, seq: int) -> None:
    """As `append.lua` does."""
    for label in labels_in(message):
        known[label] = [*known.get(label, ()), seq][-TOOL_CHANGES_KEPT:]


def listed_seqs(stored: str) -> list[int]:
    try:
        known = msgspec.json.decode(stored or "{}", type=dict[str, list[int]])
    except msgspec.DecodeError:
        raise BadField("tool_changes") from None
    return sorted({seq for seqs in known.values() for seq in seqs})


def net_changes(changes: Iterable[Block]) -> list[Block]:
    """Each tool's last change, after its last definition."""
    net: dict[tuple[str, bool], Block] = {}
    for change in changes:
        name, defines = changed_tool(change), "definition" in change["tool"]
        for outdated in {(name, False), (name, defines)}:
            net.pop(outdated, None)
        net[name, defines] = change
    return list(net.values())
