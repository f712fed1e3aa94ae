"""Building a context: choose a checkpoint and a cut, render, and check that it fits."""

import math
from bisect import bisect_left
from dataclasses import replace
from operator import attrgetter
from typing import Any, NamedTuple

from memstore._context.draft import Draft, Renderer, Rules
from memstore._context.images import MANY_IMAGES, MAX_IMAGES
from memstore._context.items import UNSTORED, Item
from memstore._context.order import NUDGE
from memstore._context.parts import Head, Parts, omission_item
from memstore._context.preamble import Preamble, encode_arguments
from memstore._context.result import Context, Receipt, request_from
from memstore._context.window import Load
from memstore._errors import ContextTooLarge
from memstore._ops.handle import Handle
from memstore._ops.receipts import Receipts
from memstore._ops.search import check_query, recall_passages
from memstore._ops.view import Checkpoint, Vanished, View
from memstore._store.effects import Op

_MAX_REQUEST_BYTES = 30_000_000  # The API takes 32 MB, the caller's other arguments included.
_MAX_REQUEST_MESSAGES = 50_000  # The API takes 100,000, and repairs may add to what is stored.
_UNLIMITED = 2**62
_SEQ = attrgetter("seq")


class _Plan(NamedTuple):
    preamble: Preamble
    head: Head
    draft: Draft
    checkpoint: Checkpoint


def build_context(
    handle: Handle,
    system: Any,
    tools: Any,
    recall: str | None,
    prefill: bool,
    receipts: Receipts | None = None,
) -> Op[Context]:
    arguments = encode_arguments(system, tools)
    recall = None if recall is None else check_query(recall)
    cache, key = handle.backend.cache, ("view", handle.id, handle.agent, handle.policy)
    view: View = cache.take(key) or View(handle)
    while True:
        try:
            yield from view.refresh(handle)
            planner = _Planner(handle, view, arguments, recall, prefill)
            plan = yield from planner.plan()
            break
        except Vanished:
            view = View(handle)
    context = planner.context(plan)
    (receipts or handle.receipts).add(context._receipt)
    cache.put(key, view, view.size)
    return context


class _Planner:
    def __init__(
        self, handle: Handle, view: View, arguments: bytes, recall: str | None, prefill: bool
    ) -> None:
        self._handle, self._view, self._recall, self._prefill = handle, view, recall, prefill
        if (
            view.preamble is None
            or view.preamble.arguments != arguments
            or view.preamble.leading is not view.leading
        ):
            view.preamble = Preamble(arguments, view.leading, view.policy.context_tokens)
        self._preamble = view.preamble
        policy = view.policy
        self._budget = int(policy.context_tokens / view.scale)
        self._notes = sum(item.tokens for item in (view.pins, view.reminder) if item)
        self._room = self._budget - self._preamble.tokens - self._notes
        self._step = max(1, (self._budget - self._preamble.tokens) // 3)
        self._recall_room = 0
        if recall:
            self._recall_room = max(
                0, min(policy.max_recall_tokens or min(4000, self._room * 3 // 5), self._room * 4 // 5)
            )
        self._caps = Load(
            tokens=self._budget,
            messages=min(policy.max_messages or _UNLIMITED, _MAX_REQUEST_MESSAGES),
            calls=policy.max_tool_calls or _UNLIMITED,
            images=MAX_IMAGES,
            size=_MAX_REQUEST_BYTES - self._preamble.size,
        )

    def plan(self) -> Op[_Plan]:
        view, window = self._view, self._view.window
        checkpoints = yield from view.checkpoints(self._handle)
        for checkpoint in checkpoints:
            floor = max(checkpoint.end, view.lead_end)
            while not window.reaches(floor, self._room, self._step):
                yield from view.load_earlier(self._handle, floor)
            first = window.index_of(floor)
            if window.start <= floor:
                plan = yield from self._attempt(checkpoint, floor, first)
                if plan:
                    window.forget_before(floor)
                    return plan

        summary = checkpoint.item.tokens if checkpoint.item else 0
        limits = self._caps._replace(tokens=self._room - summary - self._recall_room)
        if view.policy.max_messages:
            limits = limits._replace(messages=limits.messages - 1 - bool(view.reminder) - bool(self._recall))
        cut = first
        for cut in window.cuts(floor, limits, self._step):
            if plan := (yield from self._attempt(checkpoint, floor, cut)):
                break
        else:
            head = yield from self._head(checkpoint, floor, cut, whole=True)
            plan = self._squeeze(checkpoint, Parts(view.leading, head, window.items[cut:]))
        if window.load_from(0).tokens > 4 * self._budget and len(window.items) > 512:
            window.forget_before(
                window.items[min(window.earliest_within(0, 2 * self._budget), len(window.items) - 300)].seq
            )
        return plan

    def _attempt(self, checkpoint: Checkpoint, floor: int, cut: int) -> Op[_Plan | None]:
        view, load = self._view, self._view.window.load_from(cut)
        if load.tokens > self._room or load.messages > self._caps.messages:
            return None
        head = yield from self._head(checkpoint, floor, cut)
        tail = view.window.items[cut:]
        is_whole = head.end == floor and not checkpoint.item
        recall_room = 0 if is_whole else self._recall_room
        if is_whole and head.pins and tail and view.opening and tail[0].seq == view.opening.seq:
            head, tail = replace(head, opening=tail[0]), tail[1:]
        for item in head.items:
            load = load.plus(item)
        if load.tokens + recall_room > self._room + (view.pins.tokens if view.pins else 0):
            return None

        recalled = None
        if self._recall and recall_room:
            shown = {
                item.seq for item in (*view.leading, head.opening, head.prompt) if item and item.as_stored
            }
            key = (self._recall, head.end, recall_room, frozenset(shown))
            if view.recalled[0] != key:
                view.recalled = key, (yield from recall_passages(self._handle, *key))
            recalled = view.recalled[1]
        intact = (
            next((row.seq for row in view.window.unseen if row.seq >= floor), _UNLIMITED) if is_whole else 0
        )
        draft = self._render(view.renderer, self._preamble, head.items + tail, load.images, intact, recalled)
        fits = self._fits(self._preamble, draft) and draft.calls <= self._caps.calls
        return (
            _Plan(self._preamble, head, draft, checkpoint)
            if fits and len(draft.items) <= self._caps.messages
            else None
        )

    def _head(self, checkpoint: Checkpoint, floor: int, cut: int, *, whole: bool = False) -> Op[Head]:
        """What goes before the item at `cut`. Unless `whole`, a huge opening or prompt is clipped."""
        view, window = self._view, self._view.window
        first = window.items[cut] if cut < len(window.items) else None
        seq = first.seq if first else view.count
        key = (checkpoint.number, seq, first is None, self._room, whole)
        if key in view.heads:
            return view.heads[key]

        opening = view.opening if view.opening and view.opening.seq < seq else None
        prompt = None
        if (
            first
            and not first.shape.prompt
            and first.last_prompt > (view.opening.seq if view.opening else UNSTORED)
        ):
            prompt = yield from view.prompt_before(self._handle, first.last_prompt)
        if prompt and opening and prompt.seq == opening.seq:
            prompt = None

        omitted, end = 0, floor
        if window.start > floor or cut > window.index_of(floor):
            end = seq
            live = view.count - int(view.state.get("retracted", 0))
            later = len(window.items) - cut + len(window.unseen) - bisect_left(window.unseen, seq, key=_SEQ)
            kept = sum(item.seq >= floor for item in (opening, prompt) if item)
            omitted = max(0, live - later - max(checkpoint.messages, view.lead_rows) - kept)
        omission = omission_item(omitted) if omitted else None
        head = Head(
            opening,
            view.pins,
            checkpoint.item,
            omission,
            prompt,
            omitted,
            end,
            bool(view.policy.max_messages),
        )
        if len(view.heads) > 8:
            view.heads.clear()
        view.heads[key] = head if whole else head.leaving_room(self._room)
        return view.heads[key]

    def _render(
        self,
        renderer: Renderer,
        preamble: Preamble,
        items: list[Item],
        images: int,
        intact: int,
        recalled: Item | None,
    ) -> Draft:
        view = self._view
        rules = Rules(preamble.hash, intact, view.policy.system_messages, images > MANY_IMAGES)
        stable = len(items)
        if extras := [item for item in (recalled, view.reminder) if item]:
            stable = next((i + 1 for i in reversed(range(len(items))) if items[i].shape.prompt), len(items))
            items = items[:stable] + extras + items[stable:]
        if not items and view.last_seq == UNSTORED:
            return Draft(rules, rules.seed)
        return renderer.render(rules, items, stable, self._prefill)

    def _fits(self, preamble: Preamble, draft: Draft) -> bool:
        within_size = preamble.size + draft.size <= _MAX_REQUEST_BYTES
        return preamble.tokens + draft.tokens <= self._budget and draft.images <= MAX_IMAGES and within_size

    def _squeeze(self, checkpoint: Checkpoint, parts: Parts) -> _Plan:
        """Clip what must stay until it fits. The policy's caps on counts give way here."""
        bare = Preamble(self._preamble.arguments, [], self._view.policy.context_tokens)
        free = self._budget - bare.tokens - self._notes
        for form in parts.simpler_forms(_MAX_REQUEST_BYTES - self._preamble.size - 100_000):
            room, clipped = min(free, sum(item.tokens for item in form.clippable)), form
            for attempt in range(12):
                preamble = Preamble(bare.arguments, clipped.leading, self._view.policy.context_tokens)
                items = clipped.head.items + clipped.tail
                draft = self._render(Renderer(), preamble, items, sum(item.images for item in items), 0, None)
                if self._fits(preamble, draft):
                    return _Plan(preamble, clipped.head, draft, checkpoint)
                if room <= 0:
                    break
                if attempt:
                    room -= max(preamble.tokens + draft.tokens - self._budget, room * attempt // 16, 1)
                clipped = form.clipped(max(0, room))
        policy, scale = self._view.policy, self._view.scale
        raise ContextTooLarge(
            f"system and tools take {math.ceil(bare.tokens * scale):,} tokens and the pins and reminder "
            f"{math.ceil(self._notes * scale):,}, which leaves no room for the conversation in a budget of "
            f"{policy.context_tokens:,}; raise Policy.context_tokens or shorten them"
        )

    def context(self, plan: _Plan) -> Context:
        view, (preamble, head, draft, checkpoint) = self._view, plan
        repairs = draft.repairs + [repair for item in preamble.leading for repair in item.repairs]
        repairs += [repair for row in view.window.unseen if row.seq >= head.end for repair in row.repairs]
        request = request_from(preamble, draft, repairs)
        repairs = sorted(dict.fromkeys(repairs), key=_SEQ)

        estimate = preamble.tokens + draft.tokens
        # What stays in every context but is not among the unsummarised messages.
        folded_in = [*preamble.leading, head.opening] if checkpoint.item else []
        self._handle.overhead = (
            preamble.given_tokens + self._notes + sum(item.tokens for item in folded_in if item)
        )
        receipt = Receipt(
            session=self._handle.id,
            fingerprint=draft.hash.hex(),
            as_stored=draft.as_stored,
            nudged=bool(draft.items) and draft.items[-1] is NUDGE,
            summaries=checkpoint.number,
            estimate=estimate,
            budget=view.policy.context_tokens,
        )
        tokens = int(estimate * view.scale)
        return Context(
            request, receipt, tokens=tokens, omitted=head.omitted, repairs=repairs, last_seq=view.last_seq
        )
