"""Entries and summaries as they are stored. A reader ignores fields that it does not know."""

from contextlib import suppress
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any, TypeVar

import msgspec

from memstore._errors import IncompatibleData
from memstore._messages.blocks import Message
from memstore._messages.stand_ins import Path
from memstore._values import Entry, Summary

T = TypeVar("T")


class Measured(msgspec.Struct, kw_only=True, omit_defaults=True, frozen=True, gc=False):
    """What a reply's usage said of the request that it answered. See `_sessions/usage.py`."""

    request: str
    """The start of that request's hash."""
    tokens: int
    """Its real size, or 0 if the usage was not believed."""
    room: int
    """What its budget left after `system` and `tools`."""
    cut: int = 0
    """The seq from which it had the log."""
    summaries: int = 0
    scale: float = 1
    high: bool = False
    """Whether the usage was far above the estimate."""
    steady: tuple[str, int, int] | None = None
    """If it had a reminder or recalled passages: its hash up to them, and its size and estimate without."""


class Row(msgspec.Struct, kw_only=True, omit_defaults=True, gc=False):
    """An entry as it is stored. The script writes the fields before `agent`."""

    seq: int
    at: float
    total: int
    """The tokens of the log up to and including this entry."""
    prompt: int = -1
    """The seq of the last prompt before this entry: a chain that finds a turn's start in one step."""
    id: str
    """The operation that wrote it, as `WRITER.NONCE`."""
    mails: str | None = None
    """See `mail_deliver.lua`."""
    agent: str | None
    tokens: int
    when: datetime | None = None
    speaker: str | None = None
    meta: Any = None
    turn: str | None = None
    mail: dict[str, Any] | None = None
    reply: dict[str, Any] | None = None
    fingerprint: str | None = None
    """The hash of the request that this reply's thinking and citations are bound to."""
    nudged: bool = False
    """Whether that request ended on the short user message that memstore adds."""
    summaries: int | None = None
    """How many summaries that request had seen. Recorded if the turn goes on, and needs the same start."""
    model: str | None = None
    """The model that was asked, if the reply names another."""
    answers: int | None = None
    """For the API's own summary, the last entry that it covers."""
    measured: Measured | None = None
    aside: list[Path] | None = None
    """The parts that the API has refused, which contexts leave out."""
    held: list[str] | None = None
    """The ids of its calls that were held back for approval, and so have not run unless a result follows."""
    live: str | None = None
    """The id of its text while that was being written."""
    plain: bytes | None = None
    """The message's digest and length, if it is known to need no repair: see `_messages/plain.py`."""
    for_code: bool = False
    """Whether `tokens` leaves out results that went to the server's code."""
    redacted: bool = False
    native: dict[str, Any] | None = None
    """The framework's own item that `message` translates. See `Translated`."""
    message: Message

    @property
    def stop_reason(self) -> Any:
        return (self.reply or self.message).get("stop_reason")

    @property
    def said_at(self) -> datetime:
        return self.when or datetime.fromtimestamp(self.at, UTC)

    def entry(self, *, retracted: bool = False) -> Entry:
        return Entry(
            seq=self.seq,
            at=self.at,
            agent=self.agent,
            message=self.message,
            tokens=self.tokens,
            when=self.said_at,
            speaker=self.speaker,
            meta=self.meta,
            turn=self.turn,
            reply=self.reply,
            mail=self.mail,
            native=self.native,
            retracted=retracted,
            redacted=self.redacted,
            set_aside=bool(self.aside),
        )


class Undone(msgspec.Struct, frozen=True):
    """A member of the `retractions` set: the entries from `start` up to `end` were undone."""

    start: int
    end: int


_ROW = msgspec.json.Decoder(Row)
_RUN = msgspec.json.Decoder(Undone)
_SUMMARY = msgspec.json.Decoder(Summary)
_SUMMARY_HEAD = ("start", "end", "at", "folded_tokens", "tokens")
_REPORTED = {"model": str, "input_tokens": int, "output_tokens": int}


def _decode(decoder: msgspec.json.Decoder[T], raw: bytes, key: str) -> T:
    try:
        return decoder.decode(raw)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise IncompatibleData(
            f"the session's {key} key holds a value that memstore did not write ({error}); "
            "inspect it with redis-cli"
        ) from None


class _Covered(msgspec.Struct):
    folded_tokens: int = -1


class Codec:
    """Every row and summary passes through a store's one codec, on its way to Redis and back.

    Each has a *head*, which a script writes and reads, and a *tail*, which no script looks into.
    """

    def row(self, stored: bytes) -> Row:
        return _decode(_ROW, stored, "messages")

    def rows(self, stored: list[bytes]) -> list[Row]:
        try:
            return list(map(_ROW.decode, stored))
        except (msgspec.DecodeError, UnicodeDecodeError):
            return list(map(self.row, stored))

    def row_seq(self, stored: bytes) -> int:
        return int(stored[len(b'{"seq":') : stored.index(b",")])

    def row_head(self, stored: bytes) -> str:
        """The start of a stored row, through its id: enough to tell it from any other."""
        return stored[: stored.find(b',"agent":')].decode()

    def row_tail(self, fields: dict[str, Any], message_json: bytes) -> bytes:
        return b"".join((msgspec.json.encode(fields)[1:-1], b',"message":', message_json, b"}"))

    def stored_row(self, row: Row, head: str | None = None) -> bytes:
        """With `head`, it starts byte for byte as the row that it is to replace."""
        stored = msgspec.json.encode(row)
        return stored if head is None else head.encode() + stored[len(self.row_head(stored)) :]

    def run(self, stored: bytes) -> Undone:
        return _decode(_RUN, stored, "retractions")

    def summary(self, stored: bytes) -> Summary:
        try:
            return _decode(_SUMMARY, stored, "summaries")
        except IncompatibleData:
            # The first release stored whatever a summariser reported, such as null for a NaN.
            with suppress(msgspec.MsgspecError, ValueError, AttributeError):
                fields = msgspec.json.decode(stored).items()
                kept = {
                    name: value for name, value in fields if type(value) is _REPORTED.get(name, type(value))
                }
                return msgspec.convert(kept, Summary)
            raise

    def covered_tokens(self, stored: bytes) -> int:
        """The size of all the live entries that a stored summary stands in for."""
        return _decode(msgspec.json.Decoder(_Covered), stored, "summaries").folded_tokens

    def summary_tail(self, summary: Summary) -> bytes:
        fields = {
            name: value for name, value in asdict(summary).items() if name not in ("start", "end", "at")
        }
        return msgspec.json.encode(fields)[1:]

    def stored_summary(self, summary: Summary, covered_tokens: int) -> bytes:
        return msgspec.json.encode(asdict(summary) | {"folded_tokens": covered_tokens})


def split_row(stored: bytes) -> tuple[bytes, bytes]:
    """For a row, a row's tail or a staged row. Scripts find the end of a head by the name `agent`."""
    at = stored.index(b'"agent":') + len(b'"agent":')
    return stored[:at], stored[at:]


def split_summary(stored: bytes) -> tuple[bytes, bytes]:
    """For a summary or its tail: see `include/summary_head.lua`."""
    is_tail = not stored.startswith(b"{")
    fields = _decode(msgspec.json.Decoder(dict[str, Any]), b"{" * is_tail + stored, "summaries")
    head = {name: fields.pop(name) for name in _SUMMARY_HEAD if name in fields}
    return msgspec.json.encode(head)[is_tail:-1] + b",", msgspec.json.encode(fields)[1:]
