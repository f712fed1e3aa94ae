"""What a summary would take out of contexts, which is less than the stored size of its range."""

from collections import Counter
from collections.abc import Iterator
from itertools import accumulate

from memstore._context.fit.layout import OPENING_NOTE
from memstore._context.items import Item, user_item
from memstore._context.repair.images import MANY_IMAGES, too_wide_among_many
from memstore._context.repair.server_tools import pair_server_results
from memstore._context.seen import Viewer, item_from_row
from memstore._messages.blocks import THINKING, is_prompt, map_blocks, text_block
from memstore._messages.rounds import pair_calls, shape_of
from memstore._messages.stand_ins import NOTHING_ASIDE
from memstore._messages.text import text_of
from memstore._messages.tokens import estimate_text
from memstore._policy import Policy, threshold
from memstore._redis.effects import Op
from memstore._redis.rows import Row
from memstore._redis.state import OPENING_WITHIN
from memstore._sessions.handle import Handle
from memstore._sessions.log import Scan

_NOTE = estimate_text(OPENING_NOTE) + 1  # Joining two texts can cost one more.


class Savings:
    """For each cut in the unsummarised rows, the tokens that a summary of the rows before it replaces.

    Agents see the rows differently, so it is the least that any of them saves: those who wrote the rows or
    got mail in them, and the `readers`. The rows that are `kept` save nothing.
    """

    def __init__(self, policy: Policy, readers: set[str | None], kept: set[int]) -> None:
        self._policy, self._readers, self._kept = policy, readers, kept
        self._items: dict[tuple[int, str | None], Item | None] = {}

    def at_each_cut(self, rows: list[Row], worthwhile: int) -> list[int]:
        """Where that is not `worthwhile` although one agent's share alone has reached the threshold, it is
        that share. Otherwise a reader who sees little would keep the others from ever having a summary."""
        readers = self._readers | {_owner(row) for row in rows}
        pairs = list(pair_calls(shape_of(row.message) for row in rows))
        fewest = self._fewest(rows, readers, pairs)
        most = [item.tokens if (item := self._item(row, _owner(row))) else 0 for row in rows]
        kept = [index for index, row in enumerate(rows) if row.seq in self._kept]
        for index in kept:
            fewest[index] = most[index] = 0
        opening = next((index for index in kept if is_prompt(rows[index].message)), len(rows))

        calls = [(call, result) for result, _, call in pairs if call is not None]
        savings = []
        for cut, ((sure, _), (_, largest)) in enumerate(
            zip(_shares(rows, fewest, readers, calls), _shares(rows, most, readers, calls), strict=True)
        ):
            note = _NOTE if cut > opening else 0
            is_needed = sure - note < worthwhile and largest >= threshold(self._policy)
            savings.append((largest if is_needed else sure) - note)
        return savings

    def _item(self, row: Row, reader: str | None) -> Item | None:
        if (key := (row.seq, reader)) not in self._items:
            # Only with a stored seal: `is_plain` would write one into a row that is compared later.
            if row.plain:
                (seen,) = Viewer(reader, self._policy, None, NOTHING_ASIDE).load([row])
                self._items[key] = seen if isinstance(seen, Item) else None
            else:
                self._items[key] = item_from_row(row, reader, self._policy, None)[0]
        return self._items[key]

    def _fewest(
        self, rows: list[Row], readers: set[str | None], pairs: list[tuple[int, str, int | None]]
    ) -> list[int]:
        """Each row's smallest size among those who see it, after the repairs that its neighbours call for."""
        own = {index: item for index, row in enumerate(rows) if (item := self._item(row, _owner(row)))}
        own = dict(zip(own, pair_server_results(list(own.values()), [])[0], strict=True))
        many_images = sum(item.images for item in own.values()) > MANY_IMAGES
        # A result that has no call, or is not the last for its call, is sent as text or not at all.
        last = {(call, call_id): result for result, call_id, call in pairs}
        unpaired = {
            result for result, call_id, call in pairs if call is None or last[call, call_id] != result
        }
        # One for the server's code takes no room.
        unpaired |= {
            result for result, call_id, call in pairs if call in own and call_id in own[call].code_calls
        }
        sizes = [0] * len(rows)
        for index, item in own.items():
            row = rows[index]
            others = [] if row.mail or row.agent is None else sorted(filter(None, readers - {row.agent}))
            views = [item, *(self._item(row, other) for other in others[:1])]
            if index not in unpaired:
                sizes[index] = min(_surely_sent(view, many_images) if view else 0 for view in views)
        return sizes


def _surely_sent(item: Item, many_images: bool) -> int:
    """Its tokens without what contexts may be leaving out: thinking, and wide images among many."""
    if item.shape.results and item.other_agent:
        return user_item(text_of(item.message)).tokens
    if not (item.thinks or (many_images and item.images)):
        return item.tokens
    blocks = [block for block in item.blocks if block["type"] not in THINKING]
    if many_images:
        blocks = map_blocks(
            blocks, lambda b: text_block("") if b["type"] == "image" and too_wide_among_many(b) else b
        )
    return item.revised(blocks).tokens if blocks else 0


def always_sent(handle: Handle) -> Op[set[int]]:
    """The seqs of the leading system messages, and of the opening request, which for an agent may be mail."""
    scan, passed = Scan(handle, length=2), 0
    seqs: set[int] = set()
    mailed: set[str | None] = set()
    while passed < OPENING_WITHIN and (rows := (yield from scan.live_rows())) is not None:
        for row in rows:
            if _is_request(row):
                return seqs | {row.seq} if passed < OPENING_WITHIN else seqs
            passed += passed > 0 or row.message["role"] != "system"
            if not passed:
                seqs.add(row.seq)
            elif row.mail and _owner(row) not in mailed and passed <= OPENING_WITHIN:
                mailed.add(_owner(row))
                seqs.add(row.seq)
    return seqs


def _is_request(row: Row) -> bool:
    """Whether it is a prompt that every agent sees."""
    return not row.mail and is_prompt(row.message)


def _owner(row: Row) -> str | None:
    return str(row.mail["to"]) if row.mail else row.agent


def _shares(
    rows: list[Row], sizes: list[int], readers: set[str | None], calls: list[tuple[int, int]]
) -> Iterator[tuple[int, int]]:
    """For each cut, the smallest and the largest of the readers' shares of the `sizes` before it.

    Contexts bring along the prompt of a turn that the cut falls in, and a call whose result follows it.
    """
    steps = [0] * (len(rows) + 1)
    for call, result in dict(calls).items():
        steps[call + 1] += sizes[call]
        steps[result + 1] -= sizes[call]
    shared = request = 0
    mail: Counter[str | None] = Counter()
    last_mail: Counter[str | None] = Counter()
    for row, size, parted in zip(rows, sizes, accumulate(steps), strict=False):
        if starts_a_turn := _is_request(row):
            request = 0
            last_mail.clear()
        shares = [mail[reader] - last_mail[reader] for reader in readers] if mail else [0]
        yield shared - request - parted + min(shares), shared - request - parted + max(shares)
        if row.mail:
            mail[_owner(row)] += size
            last_mail[_owner(row)] = size
        else:
            shared += size
            request = size if starts_a_turn else request
