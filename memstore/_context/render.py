"""Turns items into the messages of a request, a stretch at a time.

Rendering two stretches one after the other gives what rendering them together would. That lets a
cache keep the settled part of its last context and render only the end again.
"""

import contextlib
from dataclasses import dataclass, field
from typing import NamedTuple

from memstore._context.items import UNSTORED, Item, digest, user_item
from memstore._context.repair import roles
from memstore._context.repair.images import MAX_SIDE_AMONG_MANY, left_out, map_blocks, too_wide_among_many
from memstore._context.repair.server_tools import pair_server_results
from memstore._context.repair.tool_calls import CallIds, StartOver, pair_in_place, pair_results
from memstore._values import Repair


class Rules(NamedTuple):
    """What a rendering depends on, apart from its items."""

    seed: bytes
    """The hash of `system` and `tools`."""
    intact_before: int
    """Nothing stored before this seq is missing from the items."""
    takes_system: bool
    many_images: bool


@dataclass
class Draft:
    """The messages of a request so far, with their totals."""

    rules: Rules
    hash: bytes
    """Of the request so far. A reply's thinking is sent only after the request that it answered."""
    items: list[Item] = field(default_factory=list)
    repairs: list[Repair] = field(default_factory=list)
    ids: CallIds = field(default_factory=CallIds)
    as_stored: bool = True
    tokens: int = 0
    size: int = 0
    images: int = 0
    markers: int = 0
    calls: int = 0

    def settled(self, items: list[Item]) -> "Draft | None":
        """A copy with `items` added, or None if how they are sent depends on what follows them."""
        if all(item.stands_alone for item in items):
            return self._copy()._added(items)
        draft, items = self._paired(items)
        if items and (items[-1].role == "system" or roles.ends_in_thinking(items[-1])):
            return None
        items, pending = pair_server_results(draft._ordered(items), draft.repairs)
        return None if pending else draft._added(items)

    def finished(self, items: list[Item], prefill: bool) -> "Draft":
        """A copy with `items` added as the end of the request."""
        if not items and self._last_role == "user":
            return self
        draft, items = self._paired(items)
        items = draft._ordered(items)
        if not items and draft._last_role == "assistant":
            raise StartOver
        items = roles.finish(items, draft._last_role, prefill, draft.repairs)
        items, _ = pair_server_results(items, draft.repairs)
        if items and items[-1].role == "assistant":
            items = [*items[:-1], roles.strip_prefill(items[-1], draft.repairs)]
        return draft._added(items)

    @property
    def _last_role(self) -> str | None:
        return self.items[-1].role if self.items else None

    def _copy(self) -> "Draft":
        draft = Draft(**vars(self))
        draft.items, draft.repairs = self.items.copy(), self.repairs.copy()
        return draft

    def _paired(self, items: list[Item]) -> "tuple[Draft, list[Item]]":
        draft = self._copy()
        draft.ids = self.ids.copy()
        if self.rules.many_images:
            items = [_without_wide_images(item) if item.images else item for item in items]
        draft.repairs += [repair for item in items for repair in item.repairs]
        return draft, pair_results(draft.ids.assign(items, draft.repairs), draft.repairs)

    def _ordered(self, items: list[Item]) -> list[Item]:
        items = roles.drop_unfinished_thinking(items, self.repairs)
        return roles.place_roles(items, self._last_role, self.rules.takes_system, self.repairs)

    def _added(self, items: list[Item]) -> "Draft":
        for item in items:
            if not self.items and item.role == "assistant" and item.blocks[0]["type"] != "compaction":
                self.repairs.append(
                    Repair(item.seq, "starts_on_assistant", "added a short user message first")
                )
                self._add(roles.OPENER)
            if not item.thinks or self._is_bound(item):
                self._add(item)
                continue
            self.repairs.append(
                Repair(item.seq, "stale_thinking", "left out thinking whose prefix has changed")
            )
            self.as_stored = False
            if rest := roles.without_thinking(item):
                self._add(rest)
        return self

    def _is_bound(self, item: Item) -> bool:
        if item.unbound:
            return False
        if item.fingerprint:
            return item.fingerprint == self.hash.hex()
        if not self.as_stored or item.seq >= self.rules.intact_before:
            return False
        return not any(repair.kind in _REMOVALS and repair.seq <= item.seq for repair in self.repairs)

    def _add(self, item: Item) -> None:
        self.items.append(item)
        self.hash = digest(self.hash + item.digest)
        self.as_stored &= item.as_stored
        self.tokens += item.tokens
        self.size += len(item.json)
        self.images += item.images
        self.markers += item.markers
        self.calls += len(item.shape.calls)


_REMOVALS = ("doubled_result", "unfinished_thinking")  # These can remove a message and alter no other.


def _without_wide_images(item: Item) -> Item:
    why = f"among so many, none may be over {MAX_SIDE_AMONG_MANY} pixels on a side"
    blocks = map_blocks(
        item.blocks, lambda b: left_out(why) if b["type"] == "image" and too_wide_among_many(b) else b
    )
    return item.revised(blocks, ("image", f"an image was left out: {why}"))


def render_in_place(rules: Rules, items: list[Item]) -> Draft:
    """For a framework that is sent its own items. Claude's rules on roles, ids and thinking do not apply."""
    draft = Draft(rules, rules.seed)
    for item in pair_in_place(items, draft.repairs):
        is_reminder = item.role == "system" and item.seq == UNSTORED
        draft._add(user_item(item.message["content"]) if is_reminder else item)
        draft.repairs += item.repairs
    return draft


def _settled_length(items: list[Item], stable: int) -> int:
    """How many of the items later ones are unlikely to change: all but an open round, or a last reply."""
    end = min(stable, len(items) - 1)
    answered: set[str] = set()
    while end > 0 and items[end].shape.results:
        answered.update(items[end].shape.results)
        end -= 1
    is_closed = items and items[-1].role == "user" and answered.issuperset(items[end].shape.calls)
    return len(items) if is_closed and stable == len(items) else end


class Renderer:
    """Renders a growing list of items, keeping the part that later ones cannot change."""

    def __init__(self) -> None:
        self._base: Draft | None = None
        self._settled: list[Item] = []

    def render(self, rules: Rules, items: list[Item], stable: int, prefill: bool) -> Draft:
        """`items[:stable]` are expected to start the next call's items too."""
        end, done = _settled_length(items, stable), len(self._settled)
        if self._base and self._base.rules == rules and done <= end and items[:done] == self._settled:
            with contextlib.suppress(StartOver):
                return self._extend(self._base, items, end, prefill)
        empty = Draft(rules, rules.seed)
        self._base, self._settled = empty, []
        try:
            return self._extend(empty, items, end, prefill)
        except StartOver:
            self._base = None
            return empty.finished(items, prefill)

    def _extend(self, base: Draft, items: list[Item], end: int, prefill: bool) -> Draft:
        if end > len(self._settled) and (longer := base.settled(items[len(self._settled) : end])):
            base = self._base = longer
            self._settled = items[:end]
        return base.finished(items[len(self._settled) :], prefill)
