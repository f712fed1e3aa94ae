"""What a summariser is given, and what it gives back."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeAlias

from memstore._errors import SummaryError
from memstore._messages.blocks import Message
from memstore._messages.text import quoted, text_of
from memstore._sessions.labels import day
from memstore._values import Entry

SECTIONS = ("Goal", "Standing instructions", "Facts", "Decisions", "Open tasks")
_LONGEST_WAIT = 86_400


@dataclass(frozen=True, kw_only=True)
class SummaryRequest:
    """A range of messages to add to the summary of those before them."""

    previous: str
    """The summary so far, or "" for the first range."""
    entries: tuple[Entry, ...]
    max_tokens: int
    """The size to aim under."""

    @property
    def messages(self) -> list[Message]:
        """The entries' messages."""
        return [entry.message for entry in self.entries]

    def transcript(self) -> str:
        """The messages as text in tags, which no message can close or imitate.

        A tag says who spoke, and has the `date` if that is not the date of the message before.
        """
        lines, last_day = [], None
        for entry in self.entries:
            labels = {"role": entry.message["role"]}
            if entry.mail:
                labels = {"role": "mail", "from": entry.mail["sender"], "to": entry.mail["to"]}
            elif entry.agent:
                labels["agent"] = entry.agent
            if entry.speaker:
                labels["speaker"] = entry.speaker
            if (today := day(entry)) and today != last_day:
                labels["date"] = last_day = today
            lines.append(quoted("message", text_of(entry.message), **labels))
        return quoted("transcript", "\n" + "\n".join(lines) + "\n")


@dataclass(frozen=True)
class SummaryReply:
    """A summary with its cost. It is used only if `stop_reason` is "end_turn"."""

    text: str
    model: str | None = None
    input_tokens: int = 0
    output_tokens: int = 0
    stop_reason: str | None = "end_turn"
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    """Both are part of `input_tokens`."""


class Refused(SummaryError):
    """The model, or a filter before it, would not take something that the request holds."""


Summarizer: TypeAlias = Callable[[SummaryRequest], str | SummaryReply | Awaitable[str | SummaryReply]]


def reported_number(value: object) -> float:
    """A figure from a summariser or a header, which may be text. It is 0 unless it is a number above 0."""
    try:
        number = 0.0 if isinstance(value, bool) else float(value)  # type: ignore[arg-type]
    except Exception:
        return 0
    return number if number > 0 else 0  # NaN is not.


def reported_wait(value: object) -> float:
    return min(reported_number(value), _LONGEST_WAIT)
