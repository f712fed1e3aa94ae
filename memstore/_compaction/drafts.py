"""Gets the text of one summary, in as many calls as its range needs, and around what is refused.

A request that is refused is halved until one message is refused by itself. That one is left out, and the
summary's last line says so.
"""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

import msgspec

from memstore._compaction import guards
from memstore._compaction.ranges import in_requests
from memstore._errors import SummaryError
from memstore._messages.blocks import Block, blocks_of, calls_in, text_block
from memstore._messages.stand_ins import with_notes
from memstore._messages.text import json_text
from memstore._messages.tokens import estimate_text
from memstore._redis.effects import Op
from memstore._redis.rows import Row
from memstore._values import Entry
from memstore.summarizers._protocol import Refused, SummaryReply, SummaryRequest

Ask: TypeAlias = Callable[[SummaryRequest], Op[SummaryReply]]

MOST_REFUSED = 8  # Messages that one job may find. Each costs up to two calls for every halving.
_MOST_NAMED = 12
_LONGEST_INPUT = 100  # Characters.
_HARMLESS = {"role": "user", "content": "Hello."}
_NOTE = "\n\n(Refused by the model and left out of this summary, but still in the history: message"
_AND_MORE = " and earlier ones"
_NOTE_AT_END = re.compile(rf"{re.escape(_NOTE)}s? (\d{{1,13}}(?>(?:, \d{{1,13}})*))({_AND_MORE})?\.\)\Z")


class TooManyRefused(SummaryError):
    """The job may leave out no more. A range of the `tokens` before the next refusal can still be done."""

    def __init__(self, tokens: int) -> None:
        super().__init__(
            "the model refused too many of the messages; redact them, or compact with another summariser",
            permanent=not tokens,
        )
        self.tokens = tokens


class Refusals:
    """The messages that one job's summariser has refused."""

    def __init__(self) -> None:
        self.seqs: set[int] = set()

    def to_summarize(self, rows: list[Row]) -> list[Row]:
        """The rows that go to the summariser. The summary names the others.

        What the API has refused in a context would be refused here too, so it has a note in its place.
        """
        return [_as_told(row) for row in rows if row.seq not in self.seqs]


def _as_told(row: Row) -> Row:
    if not (row.aside or row.held):
        return row
    message = with_notes(row.message, row.aside) if row.aside else row.message
    if notes := [_held_note(row, call) for call in calls_in(message) if call.get("id") in (row.held or ())]:
        message = message | {"content": [*blocks_of(message), *notes]}
    return msgspec.structs.replace(row, message=message)


def _held_note(row: Row, call: Block) -> Block:
    """It says which call it means, since a summariser may move it, or merge it with one that is alike."""
    asked = f"{call.get('name')} {json_text(call.get('input'))[:_LONGEST_INPUT]}"
    return text_block(
        f"[Held back for approval in message {row.seq}, and NOT run unless a later message says so: {asked}]"
    )


class Draft:
    """The summary of one range, so far. After an error, `write` goes on from the answers that it has."""

    def __init__(self, previous: str, rows: list[Row], chunk: int, refusals: Refusals) -> None:
        self._rows, self._refusals = rows, refusals
        self._previous, self._named, self._has_unnamed = _without_note(previous)
        entries = [row.entry() for row in refusals.to_summarize(rows)]
        self._requests = in_requests(entries, chunk) if entries else []
        self._has_greeted = False
        self.parts: list[SummaryReply] = []

    def write(self, ask: Ask, room: int, limit: int) -> Op[str]:
        """The whole text, which aims under `room` tokens. No answer may be over `limit`."""
        while self._requests:
            entries = [entry for entry in self._requests[0] if entry.seq not in self._refusals.seqs]
            try:
                if entries:
                    self.parts.append((yield from self._answer(ask, entries, room, limit)))
                del self._requests[0]
            except Refused as refusal:
                if len(entries) == 1 or not self._has_greeted:
                    yield from self._try_harmless(ask, entries[0], room, limit, refusal)
                self._narrow(entries)
        if self._is_mostly_refused(self._rows):
            raise TooManyRefused(0)
        return (self._text + self._note()).strip()

    @property
    def _text(self) -> str:
        return self.parts[-1].text if self.parts else self._previous

    def _answer(self, ask: Ask, entries: list[Entry], room: int, limit: int) -> Op[SummaryReply]:
        room = max(min(room, 10), room - estimate_text(self._note()))
        # The summariser may change what it is given.
        reply = yield from ask(
            SummaryRequest(previous=self._text, entries=tuple(map(_copied, entries)), max_tokens=room)
        )
        reply = replace(reply, text=_without_note(reply.text.strip())[0])  # Only memstore writes the note.
        return replace(reply, text=guards.checked_text(reply, limit))

    def _try_harmless(self, ask: Ask, first: Entry, room: int, limit: int, refusal: Refused) -> Op[None]:
        """No message is to blame if a greeting is refused too. The answer is not used."""
        greeting = Entry(seq=first.seq, at=first.at, agent=None, message=_HARMLESS)
        try:
            yield from self._answer(ask, [greeting], room, limit)
        except Refused:
            raise SummaryError(f"{refusal}, whatever the messages", permanent=True) from refusal.__cause__
        self._has_greeted = True

    def _narrow(self, refused: list[Entry]) -> None:
        if half := len(refused) // 2:
            self._requests[:1] = [refused[:half], refused[half:]]
        elif len(self._refusals.seqs) < MOST_REFUSED:
            self._refusals.seqs.add(refused[0].seq)
        else:
            done = [row for row in self._rows if row.seq < refused[0].seq]
            raise TooManyRefused(0 if self._is_mostly_refused(done) else sum(row.tokens for row in done))

    def _is_mostly_refused(self, rows: list[Row]) -> bool:
        return sum(row.seq in self._refusals.seqs for row in rows) > max(1, len(rows) // 2)

    def _note(self) -> str:
        given = {row.seq for row in self._refusals.to_summarize(self._rows)}
        seqs = self._named + [row.seq for row in self._rows if row.seq not in given]
        more = _AND_MORE if self._has_unnamed or len(seqs) > _MOST_NAMED else ""
        named = ", ".join(map(str, seqs[-_MOST_NAMED:]))
        return f"{_NOTE}{'s' * (len(seqs) > 1)} {named}{more}.)" if seqs else ""


def _copied(entry: Entry) -> Entry:
    names = ("message", "meta", "reply", "mail", "native")
    return replace(entry, **msgspec.to_builtins({name: getattr(entry, name) for name in names}))


def _without_note(text: str) -> tuple[str, list[int], bool]:
    """The text, the seqs that its note names, and whether there are more. No model has to carry it over."""
    if note := _NOTE_AT_END.search(whole := "\n\n" + text):
        return whole[2 : note.start()], [int(seq) for seq in note[1].split(", ")], bool(note[2])
    return text, [], False
