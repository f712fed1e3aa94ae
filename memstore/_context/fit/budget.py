"""The fixed parts of one context and the room that they leave, and rendering inside them."""

import math
from typing import NamedTuple

from memstore._context.fit.cuts import Load
from memstore._context.fit.layout import Head, Parts
from memstore._context.items import Item
from memstore._context.preamble import Preamble
from memstore._context.render import Draft, Renderer, Rules, render_in_place
from memstore._context.repair.images import MANY_IMAGES, MAX_IMAGES
from memstore._errors import ContextTooLarge
from memstore._policy import Policy

UNLIMITED = 2**62
_MAX_REQUEST_BYTES = 30_000_000  # The API takes 32 MB, the caller's other arguments included.
_MAX_REQUEST_MESSAGES = 50_000  # The API takes 100,000, and repairs may add to what is stored.
_SQUEEZES = 12


class Rendering(NamedTuple):
    preamble: Preamble
    head: Head
    draft: Draft


class Budget:
    """The room in one context. Its figures are estimates before the session's scale, as items' are."""

    def __init__(
        self,
        policy: Policy,
        scale: float,
        preamble: Preamble,
        pins: Item | None,
        reminder: Item | None,
        prefill: bool,
    ) -> None:
        self._policy, self._scale, self._reminder, self.prefill = policy, scale, reminder, prefill
        self.preamble = preamble
        self.tokens = int(policy.context_tokens / scale)
        self.notes = sum(item.tokens for item in (pins, reminder) if item)
        self.room = self.tokens - preamble.tokens - self.notes
        """What is left for the summary and the messages."""
        self.step = max(1, (self.tokens - preamble.tokens) // 3)
        """The size of the cells that cuts fall in."""
        self.caps = Load(
            tokens=self.room,
            messages=min(policy.max_messages or UNLIMITED, _MAX_REQUEST_MESSAGES),
            calls=policy.max_tool_calls or UNLIMITED,
            images=MAX_IMAGES,
            size=_MAX_REQUEST_BYTES - preamble.size,
        )

    @property
    def recall_room(self) -> int:
        wanted = self._policy.max_recall_tokens or min(4000, self.room * 3 // 5)
        return max(0, min(wanted, self.room * 4 // 5))

    def attempt(
        self,
        renderer: Renderer,
        head: Head,
        tail: list[Item],
        images: int,
        intact_before: int,
        recalled: Item | None,
    ) -> Rendering | None:
        """The rendering of these parts as they are, if it is within every limit."""
        draft = self._render(renderer, self.preamble, head.items + tail, images, intact_before, recalled)
        within_caps = draft.calls <= self.caps.calls and len(draft.items) <= self.caps.messages
        return (
            Rendering(self.preamble, head, draft)
            if within_caps and self._fits(self.preamble, draft)
            else None
        )

    def empty(self) -> Rendering:
        """For a session with nothing in it."""
        if self.room < 0:
            raise self._too_large()
        return Rendering(self.preamble, Head(), Draft(self._rules(self.preamble, 0, 0), self.preamble.hash))

    def squeeze(self, parts: Parts) -> Rendering:
        """Clip what must stay until it fits. The policy's caps on counts give way here."""
        free = self.tokens - self.preamble.given_tokens - self.notes
        for form in parts.simpler_forms(self.caps.size - 100_000):
            room, clipped = min(free, sum(item.tokens for item in form.clippable)), form
            for attempt in range(_SQUEEZES):
                preamble = self.preamble.with_leading(clipped.leading)
                items = clipped.head.items + clipped.tail
                draft = self._render(Renderer(), preamble, items, sum(item.images for item in items), 0, None)
                if self._fits(preamble, draft):
                    return Rendering(preamble, clipped.head, draft)
                if room <= 0:
                    break
                if attempt:
                    room -= max(preamble.tokens + draft.tokens - self.tokens, room * attempt // 16, 1)
                clipped = form.clipped(max(0, room))
        raise self._too_large()

    def _rules(self, preamble: Preamble, images: int, intact_before: int) -> Rules:
        return Rules(preamble.hash, intact_before, self._policy.system_messages, images > MANY_IMAGES)

    def _render(
        self,
        renderer: Renderer,
        preamble: Preamble,
        items: list[Item],
        images: int,
        intact_before: int,
        recalled: Item | None,
    ) -> Draft:
        stable = len(items)
        if recalled or self._reminder:
            extras = [item for item in (recalled, self._reminder) if item]
            stable = next((i + 1 for i in reversed(range(len(items))) if items[i].shape.prompt), len(items))
            items = items[:stable] + extras + items[stable:]
        rules = self._rules(preamble, images, intact_before)
        return (
            render_in_place(rules, items)
            if preamble.in_place
            else renderer.render(rules, items, stable, self.prefill)
        )

    def _fits(self, preamble: Preamble, draft: Draft) -> bool:
        within_size = preamble.size + draft.size <= _MAX_REQUEST_BYTES
        return preamble.tokens + draft.tokens <= self.tokens and draft.images <= MAX_IMAGES and within_size

    def _too_large(self) -> ContextTooLarge:
        given, notes = (
            math.ceil(tokens * self._scale) for tokens in (self.preamble.given_tokens, self.notes)
        )
        return ContextTooLarge(
            f"system and tools take {given:,} tokens and the pins and reminder {notes:,}, which leaves "
            f"no room for the conversation in a budget of {self._policy.context_tokens:,}; "
            "raise Policy.context_tokens or shorten them"
        )
