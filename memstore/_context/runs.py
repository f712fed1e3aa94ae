"""The quick way through a process's first read of a session, which may well be its last.

Most of a log is plain rounds: messages that need no repair, with each call answered by the next message. They
stay rows, in a `Run` that stands among the items, and their messages go to the caller uncopied. Whatever
needs to look inside one raises `Unfold`. That context is then built from items alone, as all later ones are.
"""

from collections.abc import Iterable
from operator import attrgetter

from msgspec import to_builtins

from memstore._context.items import Item
from memstore._context.seen import Unseen, Viewer
from memstore._messages.blocks import Block, Message, is_prompt
from memstore._messages.rounds import Shape
from memstore._redis.rows import Row
from memstore._sessions.log import Page

_MEASURED, _MESSAGE = attrgetter("measured"), attrgetter("message")
_SHORTEST = 8  # Rows. Fewer would save nothing.
_LAST_REPLIES = 3  # Planning and the cache markers look at these.


class Unfold(Exception):
    """This context needs every message as an item."""


class Run(Item):
    """Plain rounds in a row. It starts with a reply after a user's item, and a plain round follows it."""

    role, shape, as_stored = "assistant", Shape("assistant"), True

    def __init__(self, rows: list[Row], stored: list[bytes], calls: list[str], viewer: Viewer) -> None:
        self.rows, self.calls, self.viewer, self.seq = rows, calls, viewer, rows[0].seq
        self.offset = rows[0].total - rows[0].tokens
        self.tokens = rows[-1].total - self.offset
        self.size = sum(map(len, stored))
        """No less than its messages'."""

    @property
    def blocks(self) -> list[Block]:
        raise Unfold


def folded(page: Page, viewer: Viewer, after: int, has_reminder: bool) -> list[Item | Unseen]:
    """As `viewer.load`, with runs past the seq `after`. The page is whole, and ends the log."""
    rows = page.rows()
    prompts = _last_prompts(rows)
    end = min([_last_replies(rows, viewer.agent), *prompts[:1] * has_reminder])
    loaded: list[Item | Unseen] = []
    ids: set[str] = set()
    index = 0
    while index < end:
        before, stop = loaded[-1] if loaded else None, index + 1
        if isinstance(before, Item) and before.role == "user" and before.seq >= after:
            limit = min([end, *(at for at in prompts[-1:] if at >= index)])
            last_round, stop, calls = _plain_rounds(rows, index, limit, ids, viewer)
            if last_round - index >= _SHORTEST:
                loaded.append(Run(rows[index:last_round], page.stored[index:last_round], calls, viewer))
                index = last_round
        loaded += (items := viewer.load(rows[index : (index := max(stop, index + 1))]))
        ids.update(call for item in items if isinstance(item, Item) for call in item.shape.calls)
    loaded += viewer.load(rows[index:])
    shown = {item.seq for item in loaded if isinstance(item, Item) and item.shape.prompt}
    return loaded if all(rows[at].seq in shown for at in prompts[-1:]) else viewer.load(rows)


def _last_prompts(rows: list[Row]) -> list[int]:
    """The indexes of the last two that are not mail, in order."""
    found: list[int] = []
    index = len(rows) - 1
    while index >= 0 and len(found) < 2:
        if not rows[index].mail and is_prompt(rows[index].message):
            found.insert(0, index)
        index = min(index - 1, rows[index].prompt - rows[0].seq)
    return found


def _last_replies(rows: list[Row], agent: str | None) -> int:
    """The index from which they follow, the last of this agent's that was measured included."""
    replies = (i for i in reversed(range(len(rows))) if rows[i].message["role"] == "assistant")
    start = min([index for index, _ in zip(replies, range(_LAST_REPLIES), strict=False)], default=0)
    measured = next((row for row in filter(_MEASURED, reversed(rows)) if row.agent == agent), None)
    return min(start, measured.seq - rows[0].seq) if measured else start


def _plain_rounds(
    rows: list[Row], start: int, limit: int, ids: set[str], viewer: Viewer
) -> tuple[int, int, list[str]]:
    """From a reply at `start`: where the last plain round starts and ends, and the calls before it."""
    calls: list[str] = []
    waiting: list[str] = []
    role, whole, begun = "user", (start, start, 0), (start, 0)
    if rows[start].message["role"] != "assistant":
        return start, start, []
    for index, row in enumerate(viewer.plain_ones(map(rows.__getitem__, range(start, limit))), start):
        follows, role, content = role, row.message["role"], row.message["content"]
        if role != follows == "user":
            begun = index, len(calls)
        if waiting:
            if type(content) is str or [block.get("tool_use_id") for block in content] != waiting:
                break
            ids.update(waiting)
            calls += waiting
            waiting = []
        elif type(content) is not str:
            for block in content:
                if (kind := block["type"]) == "tool_use" and block["id"] not in ids:
                    waiting.append(block["id"])
                elif kind != "text" and not (kind == "thinking" and row.fingerprint and row.measured):
                    return whole[0], whole[1], calls[: whole[2]]
        if not waiting:
            whole = begun[0], index + 1, begun[1]
    return whole[0], whole[1], calls[: whole[2]]


def messages_of(items: list[Item], rows: Iterable[Row]) -> list[Message]:
    """The caller's own, who may change them. A run stands once for each of its `rows`."""
    if not rows:  # Lists and dicts are copied, and strings are shared.
        messages: list[Message] = to_builtins(list(map(_MESSAGE, items)))
        return messages
    row = iter(rows)
    return [next(row).message if type(item) is Run else to_builtins(item.message) for item in items]


def places_of(items: list[Item], rows: Iterable[Row]) -> list[Item]:
    """With each of a run's places given its own seq, role and speaker."""
    row = iter(rows)
    return [
        item.but(seq=(each := next(row)).seq, role=each.message.get("role"), speaker=each.speaker)
        if type(item) is Run
        else item
        for item in items
    ]
