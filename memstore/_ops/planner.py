"""Chooses a context's checkpoint and cut, reading further back only as far as that needs."""

from bisect import bisect_left
from dataclasses import replace
from operator import attrgetter

from memstore._context.frame import UNLIMITED, Frame, Rendering
from memstore._context.items import UNSTORED, Item
from memstore._context.parts import Head, Parts, omission_item
from memstore._ops.handle import Handle
from memstore._ops.search import recall_passages
from memstore._ops.view import Checkpoint, View
from memstore._store.effects import Op

_CACHED_HEADS = 8


class Planner:
    def __init__(self, handle: Handle, view: View, frame: Frame, recall: str | None) -> None:
        self._handle, self._view, self._frame, self._recall = handle, view, frame, recall
        self._recall_room = frame.recall_room if recall else 0
        self.checkpoint = view.newest
        self._floor = 0
        """The seq before which the checkpoint and `system` stand in for the log."""

    def plan(self) -> Op[Rendering]:
        view, window, frame = self._view, self._view.window, self._frame
        if view.last_seq == UNSTORED and not frame.notes:
            return frame.empty()
        for checkpoint in (yield from view.checkpoints(self._handle)):
            self._start_from(checkpoint)
            while not window.reaches(self._floor, frame.room, frame.step):
                yield from view.load_earlier(self._handle, self._floor)
            if window.start <= self._floor and (
                uncut := (yield from self._attempt(window.index_of(self._floor)))
            ):
                window.forget_before(self._floor)
                return uncut
        rendering = yield from self._with_a_cut()
        window.forget_beyond(2 * frame.budget)
        return rendering

    def _start_from(self, checkpoint: Checkpoint) -> None:
        self.checkpoint, self._floor = checkpoint, max(checkpoint.end, self._view.lead_end)

    def _with_a_cut(self) -> Op[Rendering]:
        view, window, frame = self._view, self._view.window, self._frame
        summary = self.checkpoint.item.tokens if self.checkpoint.item else 0
        limits = frame.caps._replace(
            tokens=frame.room - summary - self._recall_room,
            messages=frame.caps.messages - 1 - bool(view.reminder) - bool(self._recall),
        )
        cut = window.index_of(self._floor)
        for cut in window.cuts(self._floor, limits, frame.step):
            if rendering := (yield from self._attempt(cut)):
                return rendering
        head, calls = (yield from self._head(cut, whole=True)), (yield from self._parted_calls(cut))
        return frame.squeeze(Parts(view.leading, head, calls + window.items[cut:]))

    def _attempt(self, cut: int) -> Op[Rendering | None]:
        view, frame, load = self._view, self._frame, self._view.window.load_from(cut)
        if load.tokens > frame.room or load.messages > frame.caps.messages:
            return None
        head, tail, calls = (yield from self._head(cut)), view.window.items[cut:], []
        intact_before = recall_room = 0
        if head.end > self._floor or self.checkpoint.item:
            calls, recall_room = (yield from self._parted_calls(cut)), self._recall_room
        else:
            intact_before = next((row.seq for row in view.window.unseen if row.repairs), UNLIMITED)
            if head.pins and tail and view.opening and tail[0].seq == view.opening.seq:
                head, tail, load = replace(head, opening=tail[0]), tail[1:], view.window.load_from(cut + 1)
        for item in head.items + calls:
            load = load.plus(item)
        if load.tokens - (head.pins.tokens if head.pins else 0) + recall_room > frame.room:
            return None
        recalled = (yield from self._recalled(head, recall_room)) if recall_room else None
        return frame.attempt(view.renderer, head, calls + tail, load.images, intact_before, recalled)

    def _recalled(self, head: Head, room: int) -> Op[Item | None]:
        view = self._view
        shown = frozenset(
            item.seq for item in (*view.leading, head.opening, head.prompt) if item and item.as_stored
        )
        key = (self._recall or "", head.end, room, shown)
        if view.recalled[0] != key:
            view.recalled = key, (yield from recall_passages(self._handle, *key))
        return view.recalled[1]

    def _parted_calls(self, cut: int) -> Op[list[Item]]:
        """When several writers' calls overlap without a break, no cut is clean. The calls whose
        results follow it are then brought along, so that a context never has one without the other."""
        window = self._view.window
        ids = window.results_without_calls(cut)
        return (yield from self._view.calls_before(self._handle, window.items[cut].seq, ids)) if ids else []

    def _head(self, cut: int, *, whole: bool = False) -> Op[Head]:
        """What goes before the item at `cut`. Unless `whole`, a huge opening or prompt is clipped."""
        view = self._view
        first = view.window.items[cut] if cut < len(view.window.items) else None
        key = (self.checkpoint.number, first and first.seq, self._frame.room, whole)
        if key not in view.heads:
            head = yield from self._new_head(cut, first)
            if len(view.heads) >= _CACHED_HEADS:
                view.heads.clear()
            view.heads[key] = head if whole else head.leaving_room(self._frame.room)
        return view.heads[key]

    def _new_head(self, cut: int, first: Item | None) -> Op[Head]:
        view, window = self._view, self._view.window
        seq = first.seq if first else view.count
        opening_seq = view.opening.seq if view.opening else UNSTORED
        opening = view.opening if opening_seq < seq else None
        prompt = None
        if first and not first.shape.prompt and first.last_prompt > opening_seq:
            prompt = yield from view.prompt_before(self._handle, first.last_prompt)
            prompt = prompt if prompt and prompt.seq != opening_seq else None

        omitted, end = 0, self._floor
        if window.start > self._floor or cut > window.index_of(self._floor):
            live = view.count - int(view.state.get("retracted", 0))
            unseen = len(window.unseen) - bisect_left(window.unseen, seq, key=attrgetter("seq"))
            shown = (
                len(window.items) - cut + sum(item.seq >= self._floor for item in (opening, prompt) if item)
            )
            omitted, end = max(0, live - unseen - shown - max(self.checkpoint.messages, view.lead_rows)), seq
        return Head(
            opening=opening,
            pins=view.pins,
            summary=self.checkpoint.item,
            omission=omission_item(omitted) if omitted else None,
            prompt=prompt,
            omitted=omitted,
            end=end,
            merge=bool(view.policy.max_messages),
        )
