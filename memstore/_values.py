"""The values that memstore hands to its callers. Times are Unix seconds, by Redis's clock."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple

from memstore._messages.blocks import Message
from memstore._messages.validate import decode
from memstore._policy import Policy

_WHEN_WRITTEN = datetime.min.replace(tzinfo=UTC)


@dataclass(frozen=True, kw_only=True, slots=True)
class Entry:
    """One message in a session's log."""

    seq: int
    at: float
    agent: str | None
    message: Message
    tokens: int = 0
    """The local estimate of its size."""
    when: datetime = _WHEN_WRITTEN
    """When it was said: as given to `append`, or else `at`."""
    speaker: str | None = None
    """Who said it, as given to `append`."""
    meta: Any = None
    """The caller's own JSON, which no model sees."""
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
    set_aside: bool = False
    """Whether contexts leave out some or all of it, because the API refused that."""

    def __post_init__(self) -> None:
        if self.when is _WHEN_WRITTEN:
            object.__setattr__(self, "when", datetime.fromtimestamp(self.at, UTC))


@dataclass(frozen=True, kw_only=True, slots=True)
class Summary:
    """What was made of the messages from `start` up to `end` and the summary before them.
    So the newest one stands in for everything before its `end`."""

    start: int
    end: int
    text: str
    identifiers: tuple[str, ...] = ()
    """Ids, paths and numbers from the summarised messages, newest first, collected without a model."""
    messages: int = 0
    """How many messages it stands in for, those of earlier summaries included."""
    tokens: int = 0
    at: float = 0
    model: str | None = None
    input_tokens: int = 0
    output_tokens: int = 0
    seconds: float = 0


@dataclass(frozen=True, slots=True)
class Failure:
    """Why a compaction failed: in the summariser, in using Redis, in committing, or unexpectedly."""

    code: Literal["summary", "persistence", "commit", "internal"]
    message: str


@dataclass(frozen=True, kw_only=True, slots=True)
class Compaction:
    """The outcome of a compaction. It is true if any history was summarised."""

    outcome: Literal["compacted", "nothing", "busy", "cancelled", "dry_run", "deferred", "failed"]
    reason: str
    """The outcome in words."""
    summaries: tuple[Summary, ...] = ()
    """The summaries that were committed."""
    tokens_before: int = 0
    tokens_after: int = 0
    error: Failure | None = None

    def __bool__(self) -> bool:
        return bool(self.summaries)


@dataclass(frozen=True, slots=True)
class Usage:
    """What one model's replies have reported, added up. `input_tokens` leaves out the cache's."""

    requests: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0


@dataclass(frozen=True, kw_only=True, slots=True)
class SessionInfo:
    """What a list of conversations shows of one."""

    id: str
    title: str
    """As given to `update`, or else the start of the first prompt, or "" if there is none yet."""
    meta: Any
    updated_at: float
    cursor: str
    """Give it to `Owner.sessions` as `before`, for the sessions after this one. It is safe in a URL."""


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
    last_seq: int = -1
    """The newest entry that is not retracted. Give it to `append` as `after`."""
    stamp: str = ""
    """Changes whenever an entry is retracted or redacted, a summary mended, or the session made anew."""
    summarized: int = 0
    """The `end` of the newest summary."""
    summaries: int = 0
    tokens: int = 0
    """What is compared with the threshold: the summary, the messages after it, `system` and `tools`."""
    total_tokens: int = 0
    """The size of the whole log."""
    scale: float = 1
    """How far the last reply's real usage was above the estimate."""
    cache_share: float | None = None
    """The share of its replies' input that was read from the prompt cache, if any reported its usage."""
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
    owner: str | None = None
    turn_seconds: float | None = None
    """For how long the turn has been held, if that is known."""
    pending: int = 0
    """How many calls wait for approval."""
    usage: dict[str, Usage] = field(default_factory=dict, hash=False)
    """By model id, the summariser's included. Undoing and redacting do not lower it."""
    archived: int = 0
    """How many entries only the archive has."""
    encryption: Literal["none", "partly", "sealed"] = "none"
    """It is "partly" sealed while it has text from before it had a key, until `memstore rekey`."""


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
    session_id: str = ""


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
    """The API's, or "max_rounds", "interrupted", or "pending" if a call waits for approval."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Event:
    """Something that `stream` or `watch` tells. Its `kind` says which of the other fields are set."""

    kind: str
    cursor: str = ""
    """From `watch`: give it as `after` to go on from here. It is fit for a URL, and for SSE's `id`."""
    text: str = ""
    """For "text" and "thinking": the next piece."""
    call: dict[str, Any] | None = None
    """For "call" and "result": the `tool_use` block."""
    result: dict[str, Any] | None = None
    """For "result": the `tool_result` block."""
    answer: Answer | None = None
    """For "done"."""
    entry: Entry | None = None
    """For "entry"."""
    start: int | None = None
    end: int | None = None
    """For "retracted" and "redacted": the entries from `start` up to `end`."""
    summary: Summary | None = None
    """For "summary"."""
    calls: list[dict[str, Any]] | None = None
    """For "pending": what `pending_calls` would give."""


class Gauge(NamedTuple):
    """What a reply's usage is read against. See `_sessions/usage.py`."""

    cut: int
    room: int
    scale: float
    """The session's, as it was."""
    messages: int
    """The estimate for the messages alone."""
    steady: str
    """The request's hash up to the reminder and the recalled passages, if it has them."""
    moving: int
    """The estimate for those."""
    has_unseen: bool
    """Whether it holds something of unknown size, such as a file given by id."""
    was_high: bool
    """Whether the last usage was far above its estimate."""


class Receipt(NamedTuple):
    """What the reply to a context is stored with."""

    session: str
    fingerprint: str
    as_stored: bool
    nudged: bool
    summaries: int
    estimate: int
    """The context's tokens, before the session's scale."""
    budget: int
    overhead: int | None = None
    """The tokens that the context spent outside the history."""
    last_seq: int | None = None
    turn_thinks: bool | None = None
    """Whether it has thinking after its last prompt."""
    model: str | None = None
    gauge: Gauge | None = None


class Context(Mapping[str, Any]):
    """The arguments of one request: `messages`, and `system` and `tools` when there are any.

    Pass it as `client.messages.create(model=..., max_tokens=..., **context)`. It is made of plain
    lists and dicts, which are the caller's to change.
    """

    __slots__ = ("_copy", "_receipt", "_sent", "fill", "last_seq", "omitted", "repairs", "tokens")

    tokens: int
    """The size of the request: the last real usage for the same start, and estimates for the rest."""
    fill: float
    """`tokens` as a share of the budget, from 0 to 1."""
    omitted: int
    """How many messages are neither here nor in the summary, because compaction is behind."""
    repairs: list[Repair]
    """What was changed so that the API accepts the request and it fits."""
    last_seq: int
    """The newest message's `seq`, or -1 if there is none. Give it to `append` as `after`."""

    def __init__(
        self,
        request: dict[str, Any] | None,
        receipt: Receipt,
        sent: Any,  # The `Sent` of `_context/build.py`.
        *,
        tokens: int,
        omitted: int,
        repairs: list[Repair],
        last_seq: int,
    ) -> None:
        self._receipt, self._sent = receipt, sent
        self._copy: dict[str, Any] | None = request
        self.tokens = tokens
        self.fill = tokens / receipt.budget
        self.omitted = omitted
        self.repairs = repairs
        self.last_seq = last_seq

    @property
    def _request(self) -> dict[str, Any]:
        """An adapter that sends its own items may never ask for it."""
        self._copy = self._copy or self._sent.request()
        return self._copy

    @property
    def seqs(self) -> list[int | None]:
        """For each message, the entry that it came from, or None if memstore made it."""
        return self._sent.seqs  # type: ignore[no-any-return]

    @property
    def natives(self) -> list[dict[str, Any] | None]:
        """With `context(native=...)`, the framework's own item for each message that is sent as stored."""
        return decode(b"[%b]" % b",".join([item.native or b"null" for item in self._sent.rendered]))  # type: ignore[no-any-return]

    @property
    def messages(self) -> list[Any]:
        """The request's messages. Typed loosely, so that they pass for the SDK's `MessageParam`."""
        messages: list[Any] = self._request["messages"]
        return messages

    @property
    def receipt(self) -> dict[str, Any]:
        """What a reply to this context is stored with, as JSON. Another process can give it as `context=`.

        Its `session` is the session's id. The other fields are memstore's own.
        """
        return self._receipt._asdict() | {"gauge": self._receipt.gauge and list(self._receipt.gauge)}

    def to_openai(self) -> dict[str, Any]:
        """The same request in Chat Completions' format: `messages`, and `tools` when there are any.

        Pass it as `client.chat.completions.create(model=..., **context.to_openai())`. Tools that only
        Claude's API has are left out, with a warning.
        """
        request: dict[str, Any] = self._sent.chat_request(
            self._receipt.model, self._receipt.budget - self.tokens
        )
        return request

    def count_tokens(self, client: Any, model: str) -> int:
        """The exact size, from the API's `count_tokens`. It is a network call."""
        return int(client.messages.count_tokens(model=model, **self).input_tokens)

    async def count_tokens_async(self, client: Any, model: str) -> int:
        """`count_tokens` with an asyncio client."""
        return int((await client.messages.count_tokens(model=model, **self)).input_tokens)

    def __getitem__(self, name: str) -> Any:
        return self._request[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._request)

    def __len__(self) -> int:
        return len(self._request)

    def __repr__(self) -> str:
        return (
            f"<Context: {len(self.messages)} messages, {self.tokens} tokens ({self.fill:.0%}), "
            f"{self.omitted} omitted, {len(self.repairs)} repairs>"
        )
