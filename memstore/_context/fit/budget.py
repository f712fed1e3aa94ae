"""The fixed parts of one context and the room that they leave, and rendering inside them."""

import math
from typing import NamedTuple

from memstore._context.fit.cuts import Load
from memstore._context.fit.layout import Head, Parts
from memstore._context.fit.media import without_old_media
from memstore._context.items import Item, is_mid_loop
from memstore._context.preamble import Preamble
from memstore._context.render import Draft, Renderer, Rules, render_in_place
from memstore._context.repair.documents import most_pages
from memstore._context.repair.images import MANY_IMAGES, MAX_IMAGES
from memstore._errors import ContextTooLarge
from memstore._policy import Policy

UNLIMITED = 2**62
_MAX_REQUEST_MESSAGES = 50_000  # The API takes 100,000, and repairs may add to what is stored.
_FRAME_BYTES = 400  # The cache markers, and the JSON around the messages.
_SQUEEZES = 12
_MOST_FOR_FIXED_PARTS = 0.8  # Of the budget. A scale that would have them take more is not believed.
_FINEST_GRID = 8
_MOST_RECALLED = 4000  # Tokens, unless the policy says otherwise.


class Rendering(NamedTuple):
    preamble: Preamble
    head: Head
    draft: Draft
    tokens: int
    """Its size: the last real usage for the same start, and estimates for the rest."""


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
        model: str | None,
    ) -> None:
        self._policy, self._reminder, self.prefill, self.model = policy, reminder, prefill, model
        self.preamble = preamble
        self.notes = sum(item.tokens for item in (pins, reminder) if item)
        fixed = preamble.tokens + self.notes
        self.scale = min(scale, max(1, _MOST_FOR_FIXED_PARTS * policy.context_tokens / max(1, fixed)))
        self.tokens = int(policy.context_tokens / self.scale)
        self.room = self.tokens - fixed
        """What is left for the summary and the messages."""
        self.unscaled_room = policy.context_tokens - preamble.tokens
        self._most_bytes = policy.max_request_bytes - preamble.size - _FRAME_BYTES
        self.caps = Load(
            tokens=self.room,
            messages=min(policy.max_messages or UNLIMITED, _MAX_REQUEST_MESSAGES),
            calls=policy.max_tool_calls or UNLIMITED,
            text_bytes=self._most_bytes,
        )

    def step(self, room: int) -> int:
        """The size of the cells that cuts fall in, if the messages have `room`.

        It is a third of the budget, halved until there are two cells in that room. So no edge ever moves.
        """
        step = max(1, self.unscaled_room // 3 // _FINEST_GRID)
        return step * next((n for n in (_FINEST_GRID, 4, 2) if 2 * n * step <= room), 1)

    @property
    def recall_room(self) -> int:
        wanted = self._policy.max_recall_tokens or min(_MOST_RECALLED, self.room * 3 // 5)
        return max(0, min(wanted, self.room * 4 // 5))

    def spare_room(self, taken: int) -> int:
        """What recall may have beyond its share. With tools the turn may grow, and its passages must stay."""
        is_free = not (self._policy.max_recall_tokens or self.preamble.has_tools)
        return min(_MOST_RECALLED, self.room - taken) if is_free else 0

    def attempt(
        self,
        renderer: Renderer,
        head: Head,
        tail: list[Item],
        load: Load,
        intact_before: int,
        recalled: Item | None,
    ) -> Rendering | None:
        """The rendering of these parts, which come to `load`, if it is within every limit."""
        found = self._render(renderer, self.preamble, head, tail, load, intact_before, recalled)
        within_caps = found.draft.calls <= self.caps.calls and len(found.draft.items) <= self.caps.messages
        return found if within_caps and self._fits(found) else None

    def empty(self) -> Rendering:
        """For a session with nothing in it."""
        if self.room < 0:
            raise self._too_large()
        return self._sized(self.preamble, Head(), Draft(self._rules(self.preamble, 0, 0)))

    def squeeze(self, parts: Parts) -> Rendering:
        """Clip what must stay until it fits. The policy's caps on counts give way here."""
        free = self.tokens - self.preamble.given_tokens - self.notes
        for form in parts.simpler_forms():
            room, clipped = min(free, sum(item.tokens for item in form.clippable)), form
            for attempt in range(_SQUEEZES):
                preamble, load = self.preamble.with_leading(clipped.leading), Load()
                for item in clipped.head.items + clipped.tail:
                    load = load.plus(item)
                found = self._render(Renderer(), preamble, clipped.head, clipped.tail, load, 0, None)
                if self._fits(found):
                    return found
                if room <= 0:
                    break
                if attempt:
                    excess = preamble.tokens + found.draft.tokens - self.tokens
                    room -= max(excess, room * attempt // 16, 1) if attempt < _SQUEEZES - 2 else room
                clipped = form.clipped(max(0, room))
        raise self.no_room_for(parts.kept_documents) if parts.kept_documents else self._too_large()

    def _rules(self, preamble: Preamble, images: int, intact_before: int) -> Rules:
        takes_system, many_images = self._policy.system_messages, images > MANY_IMAGES
        return Rules(preamble.hash, preamble.toolbox, self.model, intact_before, takes_system, many_images)

    def _render(
        self,
        renderer: Renderer,
        preamble: Preamble,
        head: Head,
        tail: list[Item],
        load: Load,
        intact_before: int,
        recalled: Item | None,
    ) -> Rendering:
        items, images = head.items + tail, load.images
        if images > MAX_IMAGES or (load.media_bytes and load.size > self._most_bytes * 0.99):
            items = without_old_media(
                items, int(self._most_bytes * 0.99), head.asking
            )  # Repairs add a little.
            images = sum(item.images for item in items)
        stable = len(items)
        if recalled or self._reminder:
            extras = [item for item in (recalled, self._reminder) if item]
            stable = next(
                (
                    i + 1
                    for i in reversed(range(len(items)))
                    if items[i].shape.prompt and not is_mid_loop(items, i)
                ),
                len(items),
            )
            items = items[:stable] + extras + items[stable:]
        rules = self._rules(preamble, images, intact_before)
        draft = (
            render_in_place(rules, items)
            if preamble.in_place
            else renderer.render(rules, items, stable, self.prefill)
        )
        return self._sized(preamble, head, draft)

    def _sized(self, preamble: Preamble, head: Head, draft: Draft) -> Rendering:
        real, covered = draft.anchor or (0, -preamble.tokens)
        return Rendering(preamble, head, draft, real + int((draft.tokens - covered) * self.scale))

    def _fits(self, found: Rendering) -> bool:
        policy, draft = self._policy, found.draft
        return (
            found.tokens <= policy.context_tokens
            and found.preamble.size + draft.size + len(draft.items) + _FRAME_BYTES <= policy.max_request_bytes
            and draft.images <= MAX_IMAGES
            and (not draft.pages or draft.pages <= most_pages(policy.context_tokens))
        )

    def no_room_for(self, document_tokens: int) -> ContextTooLarge:
        policy, tokens = self._policy, math.ceil(document_tokens * self.scale)
        return ContextTooLarge(
            f"the documents in the newest prompt, of about {tokens:,} tokens, do not fit in a request of "
            f"{policy.context_tokens:,} tokens, {policy.max_request_bytes:,} bytes and "
            f"{most_pages(policy.context_tokens)} pages; raise context_tokens or max_request_bytes, "
            "or go on with another prompt"
        )

    def _too_large(self) -> ContextTooLarge:
        given, notes = (math.ceil(tokens * self.scale) for tokens in (self.preamble.given_tokens, self.notes))
        policy = self._policy
        if self.preamble.size > policy.max_request_bytes // 2:
            return ContextTooLarge(
                f"system and tools take {self.preamble.size:,} bytes, which leaves no room for the "
                f"conversation in {policy.max_request_bytes:,}; raise max_request_bytes or shorten them"
            )
        return ContextTooLarge(
            f"system and tools take {given:,} tokens and the pins and reminder {notes:,}, which leaves "
            f"no room for the conversation in a budget of {policy.context_tokens:,}; "
            "raise Policy.context_tokens or shorten them"
        )
