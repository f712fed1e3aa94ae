"""Chooses the summary that a context starts from, and its cut. It reads back only as far as it must."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from operator import attrgetter

from memstore._context.cache import SessionCache, Start
from memstore._context.fit.budget import UNLIMITED, Budget, Rendering
from memstore._context.fit.cuts import Load
from memstore._context.fit.layout import Head, Parts, omission_item
from memstore._context.items import UNSTORED, Item, user_item
from memstore._context.render import Renderer
from memstore._context.repair.compaction import from_its_summary
from memstore._context.runs import Unfold
from memstore._messages.models import is_other_model
from memstore._redis.effects import Op
from memstore._search.recall import Asked, recall_passages
from memstore._sessions.handle import Handle

_UNCLIPPED = attrgetter("unclipped")
_CACHED_HEADS = 16
_LEAST_RECALL = 100  # Tokens. Less would hold no passage.
_MOST_OVERESTIMATE = 4
_STUCK_SCALE = 2  # A cut that was made at over this many times today's scale is not kept.


class Planner:
    """Plans one context."""

    def __init__(
        self, handle: Handle, cached: SessionCache, budget: Budget, recall: str | None, owner: str | None
    ) -> None:
        """With an `owner`, it recalls from all that one's sessions."""
        self._owner = owner
        if owner:  # Another session may have been erased since.
            cached.recalled = (None, None)
        self._handle, self._cached, self._budget, self._recall = handle, cached, budget, recall
        self._recall_room = budget.recall_room if recall else 0
        self.start = cached.newest
        self._floor = 0
        """The seq before which the summary and `system` stand in for the log."""
        self.has_lost_recall = False

    def plan(self) -> Op[Rendering]:
        cached, window, budget = self._cached, self._cached.window, self._budget
        if cached.last_seq == UNSTORED and not (budget.notes or window.items or cached.leading):
            return budget.empty()
        for start in (yield from cached.starts(self._handle)):
            self._start_from(start)
            if cached.is_folded and start is not cached.newest:
                raise Unfold
            while window.start > self._floor and not window.reaches(
                self._floor, budget.room, budget.step(self._room)
            ):
                yield from cached.load_earlier(self._handle, self._floor)
            held = self._held_cut()
            if rendering := (yield from self._with_no_new_cut(held)):
                break
        else:
            if cached.is_folded:
                raise Unfold
            rendering = yield from self._with_a_cut(held or 0)
        if (asked := self._asked(rendering.head)) and asked.lost_documents:
            raise budget.no_room_for(asked.lost_documents)
        window.forget_before(self._floor)
        if rendering.head.end > self._floor:
            window.forget_beyond(2 * budget.tokens)
        return rendering

    def _start_from(self, start: Start) -> None:
        self.start, self._floor = start, max(start.end, self._cached.lead_end)

    @property
    def _room(self) -> int:
        """For the messages after a cut."""
        return self._budget.room - (self.start.item.tokens if self.start.item else 0) - self._recall_room

    def _asked(self, head: Head) -> Item | None:
        """The newest prompt, if it still waits for its answer."""
        window = self._cached.window
        if (
            not window.items
            or self._cached.native
            or (window.items[-1].ends_a_turn and not self._budget.prefill)
        ):
            return None
        return (
            window.prompt if window.prompt and window.prompt.seq >= head.end else head.prompt or head.opening
        )

    def _is_recent(self, item: Item) -> bool:
        """Whether it and all after it fit. Every cache has loaded such an item, however cold it is."""
        window = self._cached.window
        is_loaded = item.seq >= max(window.start, self._floor)
        return is_loaded and window.load_from(window.index_of(item.seq)).tokens <= self._budget.room

    def _held_cut(self) -> int | None:
        """Where the request that the last reply measured was cut. Real usage never moves a cut back."""
        reply, budget = self._cached.window.measured, self._budget
        if (
            reply is None
            or not (measured := reply.measured)
            or self._cached.native
            or not self._is_recent(reply)
        ):
            return None
        has_more_room = budget.unscaled_room > measured.room or measured.scale > _STUCK_SCALE * budget.scale
        if measured.summaries != self.start.number or is_other_model(budget.model, reply.models):
            return None
        return None if has_more_room and measured.cut > self._floor else max(measured.cut, self._floor)

    def _with_no_new_cut(self, held: int | None) -> Op[Rendering | None]:
        cached, window = self._cached, self._cached.window
        reply = window.api_summary
        if cached.is_folded and (reply or (held or 0) > self._floor):
            raise Unfold
        if (
            reply
            and not cached.native
            and self._is_recent(reply)
            and (found := (yield from self._from(reply)))
        ):
            return found
        if held is None:
            return (
                (yield from self._attempt(window.index_of(self._floor)))
                if window.start <= self._floor
                else None
            )
        while window.start > held:  # Usage may show that more fits than the estimates say.
            if window.load_from(0).tokens > _MOST_OVERESTIMATE * self._budget.tokens:
                return None
            yield from cached.load_earlier(self._handle, held)
        return (yield from self._attempt(window.index_of(held), by_estimate=False))

    def _from(self, reply: Item) -> Op[Rendering | None]:
        """Start from the API's own summary in this reply, unless the log can be sent as it is."""
        cached, window = self._cached, self._cached.window
        if window.start <= self._floor and not self.start.item:
            whole = yield from self._attempt(window.index_of(self._floor))
            if whole and not any(repair.kind == "compaction" for repair in whole.draft.repairs):
                return whole
        at = window.index_of(reply.seq)
        first = at if reply.answers is None else window.index_of(max(self._floor, reply.answers + 1))
        between = [*filter(None, [cached.pins]), *window.items[first:at]]
        between += yield from cached.tool_changes_before(self._handle, window.items[first].seq)
        head = Head(end=window.items[first].seq)
        head.asking = asked.seq if (asked := self._asked(head)) else UNSTORED
        recalled = (yield from self._recalled(head, self._recall_room)) if self._recall_room else None
        tail = from_its_summary(reply, between) + window.items[at + 1 :]
        return self._budget.attempt(cached.renderer, head, tail, window.load_from(first), 0, recalled)

    def _with_a_cut(self, not_before: int) -> Op[Rendering]:
        cached, window, budget = self._cached, self._cached.window, self._budget
        limits = budget.caps._replace(
            tokens=self._room,
            messages=budget.caps.messages - 1 - bool(cached.reminder) - bool(self._recall),
        )
        cut, earliest = window.index_of(self._floor), window.index_of(not_before)
        for cut in window.cuts(self._floor, limits, budget.step(self._room)):
            if cut >= earliest and (rendering := (yield from self._attempt(cut))):
                return rendering
        while True:  # Only the newest round is left, so recall gets what room there is beside it.
            if rendering := (yield from self._attempt(cut, by_estimate=False)):
                return rendering
            if not self._recall_room:
                break
            self._recall_room = self._recall_room // 2 if self._recall_room >= 2 * _LEAST_RECALL else 0
            self.has_lost_recall = not self._recall_room
        head = yield from self._head(cut, unclipped=True)
        return budget.squeeze(
            Parts(cached.leading, head, (yield from self._brought(cut, head)) + window.items[cut:])
        )

    def _attempt(self, cut: int, *, by_estimate: bool = True) -> Op[Rendering | None]:
        """With `by_estimate`, it gives up at once if the estimates and the room for recall are too large."""
        cached, budget, load = self._cached, self._budget, self._cached.window.load_from(cut)
        if (by_estimate and load.tokens > budget.room) or load.messages > budget.caps.messages:
            return None
        head, tail = (yield from self._head(cut)), cached.window.items[cut:]
        intact_before = recall_room = 0
        if is_cut := head.end > self._floor or self.start.item:
            recall_room = self._recall_room
        else:
            recall_room = self._recall_room if self._owner else 0
            intact_before = next((row.seq for row in cached.window.unseen if row.repairs), UNLIMITED)
            if head.pins and tail and cached.opening and tail[0].seq == cached.opening.seq:
                head, tail, load = replace(head, opening=tail[0]), tail[1:], cached.window.load_from(cut + 1)
        brought = (yield from self._brought(cut, head)) if is_cut or cached.has_tool_changes else []
        for item in head.items + brought:
            load = load.plus(item)
        if by_estimate and load.tokens - (head.pins.tokens if head.pins else 0) + recall_room > budget.room:
            return None
        spare = budget.spare_room(load.tokens - (head.pins.tokens if head.pins else 0)) if recall_room else 0
        for room in [spare] * (spare > recall_room) + [recall_room]:
            recalled = (yield from self._recalled(head, room)) if room else None
            if rendering := self._rendered(head, brought, tail, load, intact_before, recalled):
                return rendering
        return None

    def _rendered(
        self,
        head: Head,
        brought: list[Item],
        tail: list[Item],
        load: Load,
        intact_before: int,
        recalled: Item | None,
    ) -> Rendering | None:
        cached, budget = self._cached, self._budget
        attempt = partial(budget.attempt, load=load, intact_before=intact_before, recalled=recalled)
        if cached.native and not head.omitted and any(map(_UNCLIPPED, tail)):
            unclipped = list(map(_whole_native, tail))
            return attempt(cached.renderer, head, brought + unclipped) or attempt(
                cached.renderer, head, brought + tail
            )
        tail = brought + tail if brought else tail
        return self._as_first_released(head, tail, attempt) or attempt(cached.renderer, head, tail)

    def _as_first_released(
        self, head: Head, tail: list[Item], attempt: Callable[..., Rendering | None]
    ) -> Rendering | None:
        """That release had no line about the opening request, so its thinking needs a start without one."""
        cached, reply = self._cached, self._cached.window.unmeasured_thinking
        if not (reply and head.explains_opening and reply.seq >= head.end):
            return None
        case = (head, reply, self._budget, cached.window.prompt, self._recall)
        if case != cached.needs_the_note:
            found = attempt(Renderer(), replace(head, explains_opening=False), tail)
            if found and any(item.thinks and item.seq == reply.seq for item in found.draft.items):
                return found
            cached.needs_the_note = case
        return None

    def _recalled(self, head: Head, room: int) -> Op[Item | None]:
        cached = self._cached
        shown = {item.seq for item in (*cached.leading, head.opening, head.prompt) if item and item.as_stored}
        turn = cached.stamp, cached.window.prompt.seq if cached.window.prompt else UNSTORED
        asked = Asked(self._recall or "", self._owner, head.end, tuple(sorted(shown)), room, turn)
        if cached.recalled[0] != asked:
            text = yield from recall_passages(self._handle, asked)
            cached.recalled = asked, user_item(text).but(moves=True) if text else None
        return cached.recalled[1]

    def _brought(self, cut: int, head: Head) -> Op[list[Item]]:
        """What comes along from before the cut: changes of tools, and calls whose results follow it.

        When several writers' calls overlap without a break, no cut is clean.
        """
        cached, window = self._cached, self._cached.window
        brought = (
            (yield from cached.tool_changes_before(self._handle, head.end)) if cached.has_tool_changes else []
        )
        if (head.end > self._floor or self.start.item) and (ids := window.results_without_calls(cut)):
            return brought + (yield from cached.calls_before(self._handle, window.items[cut].seq, ids))
        return brought

    def _head(self, cut: int, *, unclipped: bool = False) -> Op[Head]:
        """What goes before the item at `cut`. Unless `unclipped`, a huge opening or prompt is clipped."""
        cached, window = self._cached, self._cached.window
        first = window.items[cut] if cut < len(window.items) else None
        key = (self.start.number, first and first.seq, self._budget.room)
        if key not in cached.heads:
            if len(cached.heads) >= _CACHED_HEADS:
                cached.heads.clear()
            cached.heads[key] = yield from self._new_head(cut, first)
        head = cached.heads[key]
        asked = self._asked(head)
        head.asking = asked.seq if asked else UNSTORED
        if unclipped or not (head.opening or head.prompt):
            return head
        roomy = (*key, head.asking if head.asking < head.end else UNSTORED)
        if roomy not in cached.heads:
            cached.heads[roomy] = head.leaving_room(self._budget.room)
        cached.heads[roomy].asking = head.asking
        return cached.heads[roomy]

    def _new_head(self, cut: int, first: Item | None) -> Op[Head]:
        cached, window = self._cached, self._cached.window
        seq = first.seq if first else cached.count
        opening_seq = cached.opening.seq if cached.opening else UNSTORED
        opening = cached.opening if opening_seq < seq else None
        prompt = None
        if first and (first.is_mail or not first.shape.prompt):
            start = first.seq if first.is_mail else first.last_prompt
            prompt = (yield from cached.prompt_before(self._handle, start)) if start > opening_seq else None
            prompt = prompt if prompt and prompt.seq not in (opening_seq, first.seq) else None

        omitted, end = 0, self._floor
        if window.start > self._floor or cut > window.index_of(self._floor):
            live = cached.count - (cached.settings.retracted if cached.settings else 0)
            unseen = sum(each.rows for each in window.unseen if each.seq >= seq)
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


def _whole_native(item: Item) -> Item:
    return item.unclipped if item.unclipped and item.unclipped.native else item
