"""The values that memstore hands to its callers. Times are Unix seconds, by Redis's clock."""

from dataclasses import dataclass
from typing import Any, Literal

from memstore._blocks import Message
from memstore._policy import Policy


@dataclass(frozen=True, kw_only=True, slots=True)
class Entry:
    """One message in a session's log."""

    seq: int
    at: float
    agent: str | None
    message: Message
    tokens: int = 0
    """The local estimate of its size."""
    turn: str | None = None
    """The id of the turn that wrote it, if one did."""
    reply: dict[str, Any] | None = None
    """For an SDK response, its other fields: `id`, `model`, `stop_reason`, `usage` and so on."""
    mail: dict[str, Any] | None = None
    """For delivered mail, its `id`, `sender`, `to` and `kind`."""
    native: dict[str, Any] | None = None
    """If an integration wrote it, the framework's own `item` as given, and its `format`."""
    retracted: bool = False
    redacted: bool = False


@dataclass(frozen=True, kw_only=True, slots=True)
class Summary:
    """A checkpoint. It folded the messages from `start` up to `end` into the summary before it,
    so the newest one stands in for everything before its `end`."""

    start: int
    end: int
    text: str
    identifiers: tuple[str, ...] = ()
    """Ids, paths and numbers from the folded messages, newest first, collected without a model."""
    messages: int = 0
    """How many messages it stands in for, those of earlier checkpoints included."""
    tokens: int = 0
    at: float = 0
    model: str | None = None
    input_tokens: int = 0
    output_tokens: int = 0
    seconds: float = 0


@dataclass(frozen=True, slots=True)
class Failure:
    """Why a compaction failed: in the summariser, in using Redis, at the fence, or unexpectedly."""

    code: Literal["summary", "persistence", "commit", "internal"]
    message: str


@dataclass(frozen=True, kw_only=True, slots=True)
class Compaction:
    """The outcome of a compaction. It is true if any history was summarised."""

    outcome: Literal["compacted", "nothing", "busy", "cancelled", "dry_run", "deferred", "failed"]
    reason: str
    """The outcome in words."""
    summaries: tuple[Summary, ...] = ()
    """The checkpoints that were committed."""
    tokens_before: int = 0
    tokens_after: int = 0
    error: Failure | None = None

    def __bool__(self) -> bool:
        return bool(self.summaries)


@dataclass(frozen=True, kw_only=True, slots=True)
class Status:
    """A session's figures, for people."""

    id: str
    exists: bool
    policy: Policy
    reason: str
    """In words, why the session is or is not being compacted now."""
    origin: str | None = None
    created_at: float | None = None
    updated_at: float | None = None
    messages: int = 0
    """Entries in the log, retracted ones included."""
    summarized: int = 0
    """The `end` of the newest checkpoint."""
    summaries: int = 0
    tokens: int = 0
    """What is compared with the threshold: the summary, the messages after it, `system` and `tools`."""
    total_tokens: int = 0
    """The size of the whole log."""
    scale: float = 1
    """How far real usage has raised the estimates."""
    attempts: int = 0
    compacted: int = 0
    retries: int = 0
    failures: int = 0
    summary_input_tokens: int = 0
    summary_output_tokens: int = 0
    cooldown_left: float = 0
    lock_holder: str | None = None
    turn_holder: str | None = None
    last_error: Failure | None = None
    """The failure of the last compaction, until one succeeds."""


@dataclass(frozen=True, slots=True)
class Repair:
    """A change that a context made to the message at `seq`. The log is as it was."""

    seq: int
    kind: str
    detail: str


@dataclass(frozen=True, slots=True)
class Hit:
    """A message that matches a search. A higher `score` is a better match."""

    seq: int
    score: float
    text: str


@dataclass(frozen=True, kw_only=True, slots=True)
class Mail:
    """A message from one agent to another."""

    id: str
    sender: str
    to: str
    body: Any
    kind: str = "message"
    reply_to: str | None = None
    at: float = 0
    tries: int = 1
    """How many times it has been handed to a reader."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Answer:
    """How a tool loop ended."""

    text: str
    message: Message | None
    """The last reply, as stored."""
    stop_reason: str
    """The API's, or "max_rounds"."""
