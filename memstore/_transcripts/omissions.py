"""Counts what an import leaves out or has to guess, so that it can say so once for each kind."""

import re
import warnings
from collections import Counter
from typing import Any, NamedTuple


class Omission(NamedTuple):
    """A sentence with a place for the count, and for an "s" if that is not 1."""

    sentence: str
    name: str = ""
    """Of a field or a type. It is the file's text."""


SUBAGENTS = Omission("left out {count} line{s} from subagents")
ABANDONED = Omission("left out {count} line{s} on branches that were abandoned or rolled back")
COMMANDS = Omission("left out {count} line{s} of local commands, shell commands and their output")
ADDED = Omission("left out {count} line{s} of instructions, attachments and notices that the program added")
SUMMARIES = Omission("left out the summary of {count} compaction{s}, and kept the messages themselves")
BRIDGED = Omission("bridged {count} gap{s} in the chain of messages by going on from the line before")
EVENTS = Omission("left out {count} message{s} that Codex recorded only for display")
EARLIER = Omission("left out the earlier history of {count} session{s}, which Codex keeps in another rollout")
QUEUED = Omission("left out {count} prompt{s} that Claude Code recorded only in its queue")
JOINED = Omission("joined {count} more session{s} to the first one in the file")
ARTIFACTS = Omission("left out {count} tool artifact{s}, which no model is sent")
INSTRUCTIONS = Omission("kept the system prompt of {count} request{s} only for Pydantic AI's adapter")

_UNKNOWN_LINES = "left out {count} line{s} of the unknown type {name}"
_UNKNOWN_BLOCKS = "kept {count} block{s} of the unknown type {name}, which a model may refuse"
_FIELDS = "left the field {name} of {count} message{s} out of contexts and search"
_BESIDE = "left out the field {name}, which is beside the messages"
_MOST_NAMES = 8

_METADATA = frozenset(
    """id name speaker author user sender model title when time date timestamp created_at createdAt updated_at
    updatedAt create_time meta metadata usage tokens tags labels logprobs container context_management
    stop_details stop_sequence diagnostics cache_control providerOptions providerMetadata
    session tools functions tool_choice tool_config toolConfig stop stop_sequences
    response_format output_config stream_options betas""".split()  # noqa: SIM905 - a long list reads better so.
)
_CONTENT = re.compile(
    r"(image|video|audio|file)(_?(url|path))?|prompt|question|answer|response|completion|output",
    re.IGNORECASE,
)


def _may_be_content(name: str, value: Any) -> bool:
    """Ids and numbers are not, and nor is a single word unless its field's name says so."""
    if name in _METADATA:
        return False
    if isinstance(value, str):
        return " " in value.strip() or not value.isascii() or bool(value and _CONTENT.fullmatch(name))
    return isinstance(value, list | dict) and bool(value)


class Omissions:
    def __init__(self) -> None:
        self._counts = Counter[Omission]()
        self._names = 0

    def add(self, omission: Omission, count: int = 1) -> None:
        if count > 0:
            self._counts[omission] += count

    def _add_named(self, sentence: str, name: object) -> None:
        """A file cannot make the report, or the memory for it, grow without end."""
        omission = Omission(sentence, f"{name!r:.60}")
        self._names += omission not in self._counts
        is_named = omission in self._counts or self._names <= _MOST_NAMES
        self.add(omission if is_named else Omission(sentence, "(various others)"))

    def unknown_line(self, kind: object) -> None:
        self._add_named(_UNKNOWN_LINES, kind)

    def unknown_block(self, kind: str) -> None:
        self._add_named(_UNKNOWN_BLOCKS, kind)

    def field(self, name: str, value: Any) -> None:
        """One of a message's that no reader knows."""
        if _may_be_content(name, value):
            self._add_named(_FIELDS, name)

    def beside_the_messages(self, name: str, value: Any) -> None:
        if _may_be_content(name, value) and name != "thinking":  # There it is a request's setting.
            self._add_named(_BESIDE, name)

    def sentences(self) -> list[str]:
        return [
            sentence.format(count=f"{count:,}", s="" if count == 1 else "s", name=name)
            for (sentence, name), count in self._counts.items()
        ]


def warn(sentence: str) -> None:
    """`warnings.warn` would hide a sentence that an earlier import in this process has said."""
    warnings.warn_explicit(sentence, UserWarning, "memstore", 0)
