"""Log entries and checkpoints as they are stored. Fields that a reader does not know are ignored."""

from contextlib import suppress
from typing import Any, TypeVar

import msgspec

from memstore._blocks import Message
from memstore._errors import IncompatibleData
from memstore._values import Entry, Summary

T = TypeVar("T")


class Row(msgspec.Struct, kw_only=True, omit_defaults=True, gc=False):
    """An entry of the `messages` list. The script writes the fields up to `prompt`."""

    seq: int
    at: float
    total: int
    """The tokens of the log up to and including this entry."""
    prompt: int = -1
    """The seq of the last prompt before this entry: a chain that finds a turn's start in one step."""
    id: str
    """The operation that wrote it, as `WRITER.NUMBER`."""
    agent: str | None
    tokens: int
    turn: str | None = None
    mail: dict[str, Any] | None = None
    reply: dict[str, Any] | None = None
    fingerprint: str | None = None
    """The hash of the request that this reply's thinking is bound to."""
    nudged: bool = False
    """Whether that request ended on the short user message that memstore adds."""
    summaries: int | None = None
    """How many checkpoints that request had seen. Recorded if the turn goes on after this reply."""
    redacted: bool = False
    native: dict[str, Any] | None = None
    """The framework's own item that `message` translates. See `Translated`."""
    message: Message

    @property
    def stop_reason(self) -> Any:
        return (self.reply or self.message).get("stop_reason")

    def entry(self, *, retracted: bool = False) -> Entry:
        return Entry(
            seq=self.seq,
            at=self.at,
            agent=self.agent,
            message=self.message,
            tokens=self.tokens,
            turn=self.turn,
            reply=self.reply,
            mail=self.mail,
            native=self.native,
            retracted=retracted,
            redacted=self.redacted,
        )


class Run(msgspec.Struct, frozen=True):
    """A member of the `retractions` set: the entries from `start` up to `end` were undone."""

    start: int
    end: int


_ROW = msgspec.json.Decoder(Row)
_RUN = msgspec.json.Decoder(Run)
_SUMMARY = msgspec.json.Decoder(Summary)
_REPORTED = {"model": str, "input_tokens": int, "output_tokens": int}


def _decode(decoder: msgspec.json.Decoder[T], raw: bytes, key: str) -> T:
    try:
        return decoder.decode(raw)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise IncompatibleData(
            f"the session's {key} key holds a value that memstore did not write ({error}); "
            "inspect it with redis-cli"
        ) from None


def decode_row(raw: bytes) -> Row:
    return _decode(_ROW, raw, "messages")


def decode_run(raw: bytes) -> Run:
    return _decode(_RUN, raw, "retractions")


def decode_summary(raw: bytes) -> Summary:
    try:
        return _decode(_SUMMARY, raw, "summaries")
    except IncompatibleData:
        # The first release stored whatever a summariser reported, such as null for a NaN.
        with suppress(msgspec.MsgspecError, ValueError, AttributeError):
            fields = msgspec.json.decode(raw).items()
            kept = {name: value for name, value in fields if type(value) is _REPORTED.get(name, type(value))}
            return msgspec.convert(kept, Summary)
        raise


def row_tail(fields: dict[str, Any], message_json: bytes) -> bytes:
    """The part of a row that follows what the script writes."""
    return b"".join((msgspec.json.encode(fields)[1:-1], b',"message":', message_json, b"}"))


def row_mark(raw: bytes) -> str:
    """The start of a stored row, through its id: enough to tell it from any other."""
    return raw[: raw.find(b',"agent":')].decode()
