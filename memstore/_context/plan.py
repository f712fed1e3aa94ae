"""Chooses the summary that a context starts from, and its cut. It reads back only as far as it must."""

from bisect import bisect_left
from dataclasses import replace
from functools import partial
from operator import attrgetter

from memstore._context.cache import SessionCache, Start
from memstore._context.fit.budget import UNLIMITED, Budget, Rendering
from memstore._context.fit.layout import Head, Parts, omission_item
from memstore._context.items import UNSTORED, Item, user_item
from memstore._redis.effects import Op
from memstore._search.find import recall_passages
from memstore._sessions.handle import Handle

_CACHED_HEADS = 8


class Planner:
    """Plans one context."""

    def __init__(self, handle: Handle, cached: SessionCache, budget: Budget, recall: str | None) -> None:
        self._handle, self._cached, self._budget, self._recall = handle, cached, budget, recall
        self._recall_room = budget.recall_room if recall else 0
        self.start = cached.newest
        self._floor = 0
        """The seq before which the summary and `system` stand in for the log."""

    def plan(self) -> Op[Rendering]:
        cached, window, budget = self._cached, self._cached.window, self._budget
        if cached.last_seq == UNSTORED and not budget.notes:
            return budget.empty()
        for start in (yield from cached.starts(self._handle)):
            self._start_from(start)
            while not window.reaches(self._floor, budget.room, budget.step):
                yield from cached.load_earlier(self._handle, self._floor)
            if window.start <= self._floor and (
                uncut := (yield from self._attempt(window.index_of(self._floor)))
            ):
                window.forget_before(self._floor)
                return uncut
        rendering = yield from self._with_a_cut()
        window.forget_beyond(2 * budget.tokens)
        return rendering

    def _start_from(self, start: Start) -> None:
        self.start, self._floor = start, max(start.end, self._cached.lead_end)

    def _with_a_cut(self) -> Op[Rendering]:
        cached, window, budget = self._cached, self._cached.window, self._budget
        summary = self.start.item.tokens if self.start.item else 0
        limits = budget.caps._replace(
            tokens=budget.room - summary - self._recall_room,
            messages=budget.caps.messages - 1 - bool(cached.reminder) - bool(self._recall),
        )
        cut = window.index_of(self._floor)
        for cut in window.cuts(self._floor, limits, budget.step):
            if rendering := (yield from self._attempt(cut)):
                return rendering
        head, calls = (yield from self._head(cut, unclipped=True)), (yield from self._parted_calls(cut))
        return budget.squeeze(Parts(cached.leading, head, calls + window.items[cut:]))

    def _attempt(self, cut: int) -> Op[Rendering | None]:
        cached, budget, load = self._cached, self._budget, self._cached.window.load_from(cut)
        if load.tokens > budget.room or load.messages > budget.caps.messages:
            return None
        head, tail, calls = (yield from self._head(cut)), cached.window.items[cut:], []
        intact_before = recall_room = 0
        if head.end > self._floor or self.start.item:
            calls, recall_room = (yield from self._parted_calls(cut)), self._recall_room
        else:
            intact_before = next((row.seq for row in cached.window.unseen if row.repairs), UNLIMITED)
            if head.pins and tail and cached.opening and tail[0].seq == cached.opening.seq:
                head, tail, load = replace(head, opening=tail[0]), tail[1:], cached.window.load_from(cut + 1)
        for item in head.items + calls:
            load = load.plus(item)
        if load.tokens - (head.pins.tokens if head.pins else 0) + recall_room > budget.room:
            return None
        recalled = (yield from self._recalled(head, recall_room)) if recall_room else None
        attempt = partial(
            budget.attempt,
            cached.renderer,
            head,
            images=load.images,
            intact_before=intact_before,
            recalled=recalled,
        )
        if (
            cached.native
            and not head.omitted
            and (unclipped := [item.unclipped or item for item in tail]) != tail
        ):
            return attempt(calls + unclipped) or attempt(calls + tail)
        return attempt(calls + tail)

    def _recalled(self, head: Head, room: int) -> Op[Item | None]:
        cached = self._cached
        shown = frozenset(
            item.seq for item in (*cached.leading, head.opening, head.prompt) if item and item.as_stored
        )
        key = (self._recall or "", head.end, room, shown)
        if cached.recalled[0] != key:
            text = yield from recall_passages(self._handle, *key)
            cached.recalled = key, user_item(text) if text else None
        return cached.recalled[1]

    def _parted_calls(self, cut: int) -> Op[list[Item]]:
        """When several writers' calls overlap without a break, no cut is clean. The calls whose
        results follow it are then brought along, so that a context never has one without the other."""
        window = self._cached.window
        ids = window.results_without_calls(cut)
        return (yield from self._cached.calls_before(self._handle, window.items[cut].seq, ids)) if ids else []

    def _head(self, cut: int, *, unclipped: bool = False) -> Op[Head]:
        """What goes before the item at `cut`. Unless `unclipped`, a huge opening or prompt is clipped."""
        cached = self._cached
        first = cached.window.items[cut] if cut < len(cached.window.items) else None
        key = (self.start.number, first and first.seq, self._budget.room, unclipped)
        if key not in cached.heads:
            head = yield from self._new_head(cut, first)
            if len(cached.heads) >= _CACHED_HEADS:
                cached.heads.clear()
            cached.heads[key] = head if unclipped else head.leaving_room(self._budget.room)
        return cached.heads[key]

    def _new_head(self, cut: int, first: Item | None) -> Op[Head]:
        cached, window = self._cached, self._cached.window
        seq = first.seq if first else cached.count
        opening_seq = cached.opening.seq if cached.opening else UNSTORED
        opening = cached.opening if opening_seq < seq else None
        prompt = None
        if first and not first.shape.prompt and first.last_prompt > opening_seq:
            prompt = yield from cached.prompt_before(self._handle, first.last_prompt)
            prompt = prompt if prompt and prompt.seq != opening_seq else None

        omitted, end = 0, self._floor
        if window.start > self._floor or cut > window.index_of(self._floor):
            live = cached.count - (cached.state.retracted if cached.state else 0)
            unseen = len(window.unseen) - bisect_left(window.unseen, seq, key=attrgetter("seq"))
            shown = (
                len(window.items) - cut + sum(item.seq >= self._floor for item in (opening, prompt) if item)
            )
            omitted, end = max(0, live - unseen - shown - max(self.start.messages, cached.lead_rows)), seq
        return Head(
            opening=opening,
            pins=cached.pins,
            summary=self.start.item,
            omission=omission_item(omitted) if omitted else None,
            prompt=prompt,
            omitted=omitted,
            end=end,
            merge=bool(cached.policy.max_messages),
        )
