"""The typed stub of each Lua script. A script's own file says what it does, and `stubs.py` how these work."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, NotRequired, TypedDict

from memstore._redis.effects import Op
from memstore._redis.rows import split_row, split_summary
from memstore._redis.state import State
from memstore._redis.stubs import Rider, Split, Target, script
from memstore._redis.writers import Writer

# The log

NewEntries = Sequence[tuple[int, bool]]
"""For each row, its tokens and whether it is a prompt."""
Runs = Sequence[Sequence[int]]
"""Rising pairs of a start and a stop."""
Spent = dict[str, list[int]]
"""For each model's id, the fields of `Usage`."""


class Fence(TypedDict):
    """Lets a turn write only while it holds its lease: see `include/fence.lua`."""

    id: str
    lease: str
    generation: int
    key: str | Literal[False]


class Staged(TypedDict):
    """A staging list: see `include/bulk.lua`."""

    list: str
    length: int
    tokens: NotRequired[int]
    prompt: NotRequired[int]


class StoredPage(NamedTuple):
    stamp: str
    length: int
    created: str
    start: int
    rows: list[bytes]
    runs: list[bytes]


class SomeRows(NamedTuple):
    done: int
    rows: list[bytes]


class Settings(NamedTuple):
    """All that a context needs but the rows."""

    created: str
    revision: str
    retracted: int
    scale: float
    tool_changes: str
    policy: str
    summaries: int
    newest_summary: bytes
    pins: dict[str, str]
    reminder: str


class Tail(NamedTuple):
    start: int
    runs: list[bytes]
    first_rows: list[bytes]
    first_runs: list[bytes]


class Owned(NamedTuple):
    owner: str
    version: int
    pins_revision: str


class About(NamedTuple):
    updated: str
    stamp: str
    length: int
    title: str
    meta: bytes
    opening: str
    rows: list[bytes]


class Changes(NamedTuple):
    stamp: str
    length: int
    last_seq: int
    rows: list[bytes]
    settings: Settings | None
    tail: Tail | None
    owned: Owned | None


class LogNews(NamedTuple):
    """See `read_news.lua`, and for the erasures, `include/erasures.lua`."""

    version: int
    created: str
    length: int
    position: int
    head: str
    """Of the row before `position`."""
    rows: list[bytes]
    retracted: int
    runs: list[bytes]
    erasures_base: str
    erasures: int
    erased: str
    summaries_made: int
    summaries: list[bytes]
    pending_changes: int
    live: str
    pieces: list[str]


class Source(NamedTuple):
    """A session, as far as a search index cares. For the erasures, see `include/erasures.lua`."""

    created: str
    length: int
    weight: int
    head: str
    erasures_base: str
    erasures: int
    erased: str


@script("log", creates=True, confirmed=True, split=split_row, digests=("digest",))
def append(
    session: Target,
    /,
    *rows: bytes,
    entries: NewEntries | None = None,
    staged: Staged | None = None,
    key: str | None = None,
    digest: str | None = None,
    after: int | None = None,
    turn: Fence | None = None,
    scale: float | None = None,
    overhead: int | None = None,
    usage: tuple[int, int, int] | None = None,
    spent: Spent | None = None,
    calls: list[tuple[str, int]] | None = None,
    settles: str | None = None,
    tool_changes: list[tuple[str, int]] | None = None,
) -> Op[int]: ...
@script("log", once=True, confirmed=True)
def retract(
    session: Target, /, *, runs: Runs, tokens: int, stamp: str, turn: Fence | None
) -> Op[Literal["ok", "changed"] | None]: ...
@script("log", once=True, confirmed=True, split=split_row)
def redact(
    session: Target, tombstone: bytes, /, *, seq: int, head: str, created: str
) -> Op[Literal["ok", "changed"] | None]: ...
@script("log", once=True, confirmed=True, split=split_row)
def set_aside(
    session: Target, row: bytes, /, *, seq: int, head: str, stamp: str, retire: bool
) -> Op[Literal["ok", "changed"] | None]: ...
@script("log")
def read_page(
    session: Target, /, *, start: int, stop: int, most: int, backward: bool, reader: str | None
) -> Op[StoredPage | None]: ...
@script("log")
def read_rows(session: Target, /, *, seqs: Sequence[int]) -> Op[SomeRows]: ...
@script("log", purpose="watching")
def read_news(
    session: Target,
    /,
    *,
    version: int | None,
    erasures_base: str,
    position: int | None,
    retracted: int | None,
    summaries: int | None,
    live: str,
    pieces: int,
) -> Op[LogNews | Literal["same"] | None]: ...
@script("log")
def read_source(session: Target, /, *, position: int) -> Op[Source | None]: ...
@script("log")
def read_about(session: Target, /) -> Op[About | None]: ...
@script("log")
def read_summaries(session: Target, /, *, start: int, last: int) -> Op[list[bytes]]: ...
@script("log")
def read_changes(
    session: Target,
    /,
    *,
    stamp: str,
    revision: str | None,
    count: int,
    head: str,
    reader: str,
    budget: int | None,
) -> Op[Changes | None]: ...


# Sessions

Notes = dict[str, str | dict[str, str]]
"""A session's forked strings and hashes, by their keys' names."""


class Snapshot(NamedTuple):
    """A session's state, and what was worked out with it."""

    state: State
    now: float
    size: int
    verdict: str
    summaries: int
    lock: str | None
    turn: str | None


class Found(NamedTuple):
    created: str
    is_fork: bool
    owner: str
    folder: str


class Note(NamedTuple):
    name: str
    field: str
    text: str


@script("sessions")
def status(session: Target, /, *, keyless: bool = False) -> Op[Snapshot | None]: ...
@script("sessions", creates=True, confirmed=True)
def configure(session: Target, /) -> Op[None]: ...
@script("sessions", creates=True, confirmed=True)
def set_note(
    session: Target, /, *text: bytes, name: str | None, limit: int, creates: bool
) -> Op[bool | None]: ...
@script("sessions", creates=True, confirmed=True)
def set_about(session: Target, /, *values: bytes, fields: Sequence[str]) -> Op[None]: ...
@script("sessions", optional=True)
def set_opening(session: Target, text: bytes, /, *, stamp: str, patient: bool) -> Op[None]: ...
@script("sessions", once=True, confirmed=True)
def adopt(session: Target, /, *, to: str) -> Op[Literal["ok"] | None]: ...
@script("sessions", once=True)
def add_usage(session: Target, /, *, spent: Spent) -> Op[Literal["ok"] | None]: ...
@script("sessions")
def read_notes(session: Target, /) -> Op[list[Note]]: ...
@script("sessions")
def set_memo(session: Target, memo: bytes, /, *, epoch: str) -> Op[Literal["ok", "changed"]]: ...
@script("sessions", confirmed=True, keyless=True)
def delete(
    session: Target, /, *, created: str | None, folder: str = ""
) -> Op[Literal["ok"] | Found | None]: ...
@script("sessions")
def stage(
    session: Target, /, *values: bytes, list: str, offset: int, times: int, split: Split
) -> Op[None]: ...
@script("sessions", once=True, confirmed=True)
def install(
    session: Target,
    /,
    *texts: bytes,
    staged: Mapping[str, tuple[str, int]],
    state: Mapping[str, str],
    runs: Runs,
    notes: Sequence[tuple[str, str]],
    policy: str,
    origin: str | None,
) -> Op[None]: ...
@script("sessions", keyless=True)
def carry_on(session: Target, /) -> Op[Literal["ok", "more", "not_allowed"]]: ...
@script("sessions", keyless=True)
def relist(
    session: Target,
    /,
    *,
    restoring: bool = False,
    index_from: int | None = None,
    archiving: bool = False,
    patient: bool = True,
) -> Op[Literal["ok"] | None]: ...
@script("sessions")
def list_sessions(
    shared: Target,
    /,
    *,
    limit: int,
    rising: bool = False,
    member: str | None = None,
    score: str | None = None,
) -> Op[list[str]]: ...
@script("sessions", keyless=True)
def clock(session: Target, /, *, keyless: bool = True) -> Op[float]: ...
@script("sessions", purpose="upkeep")
def renew(
    session: Target, /, *, holder: str, ms: int, keys: Mapping[str, bytes], patient: bool
) -> Op[Literal["ok", "lost"]]: ...
@script("sessions", purpose="upkeep", keyless=True)
def may_listen(session: Target, /, *, patient: bool) -> Op[bool]: ...


# Owners


class OwnersHash(NamedTuple):
    pins_revision: str
    fields: dict[str, str]


class FileSize(NamedTuple):
    path: str
    size: int


class Files(NamedTuple):
    tree: str
    text: list[bytes]
    seal: str
    sizes: list[FileSize]


@script("owners", confirmed=True)
def owner_news(owner: Target, /, *, session: str, news: str, patient: bool) -> Op[None]: ...
@script("owners")
def owner_page(owner: Target, /, *, score: str, limit: int) -> Op[list[str]]: ...
@script("owners")
def owner_forget(owner: Target, /, *, entries: Sequence[tuple[str, str]], for_good: bool) -> Op[None]: ...
@script("owners", once=True, confirmed=True)
def owner_pin(owner: Target, /, *text: bytes, name: str, limit: int) -> Op[bool | Literal["full"]]: ...
@script("owners")
def owner_read(
    owner: Target, /, *, name: str, unless: str | None = None, keyless: bool = False
) -> Op[OwnersHash]: ...
@script("owners", split=None)
def owner_group(owner: Target, member: bytes, /, *, group: str, session: str | None) -> Op[None]: ...
@script("owners", confirmed=True, keyless=True)
def owner_erase(owner: Target, /) -> Op[Literal["ok", "more"]]: ...
@script("owners")
def memory_read(owner: Target, /, *, path: str, listing: bool) -> Op[Files]: ...
@script("owners", once=True, confirmed=True)
def memory_change(
    owner: Target,
    /,
    *text: bytes,
    limit: int,
    path: str | None = None,
    seal: str | None = None,
    tree: str | None = None,
    moves: Sequence[Sequence[str]] | None = None,
) -> Op[Literal["ok", "changed", "full"]]: ...


# Search


class Unindexed(NamedTuple):
    session: str
    mark: str
    coverage: bytes


class SomePostings(NamedTuple):
    segment: int
    stored: bytes


class StoredTerm(NamedTuple):
    frequency: int
    parts: list[SomePostings]


class StoredIndex(NamedTuple):
    manifest: bytes
    sessions: list[Unindexed]
    terms: list[StoredTerm]


class Located(NamedTuple):
    session: str
    seq: int
    before: int
    after: int


@script("search", split=None)
def index_read(
    scope: Target,
    /,
    *,
    session: str | None,
    terms: Sequence[str],
    hashes: Sequence[int],
    most: int,
    newest: int,
    voiding: bool,
) -> Op[StoredIndex]: ...
@script("search", split=None)
def index_locate(
    scope: Target, /, *, messages: Sequence[tuple[str, int]]
) -> Op[list[Located] | Literal["changed"]]: ...
@script("search", split=None)
def index_holders(scope: Target, /, *, segments: Sequence[str], needles: Sequence[str]) -> Op[list[str]]: ...
@script("search")
def index_lock(scope: Target, /, *, holder: str, ms: int) -> Op[Literal["ok", "busy"]]: ...
@script("search", confirmed=True, split=None)
def index_commit(
    scope: Target,
    /,
    *fields: bytes,
    version: str,
    holder: str | None,
    created: str | None,
    emptied: bool,
    removed: Sequence[str],
    done: Sequence[tuple[str, str]],
) -> Op[Literal["ok", "changed"]]: ...
@script("search")
def claim_reindex(shared: Target, /, *, limit: int) -> Op[list[str]]: ...
@script("search", split=None, digests=("name",))
def keep_recalled(session: Target, /, *passages: bytes, name: str) -> Op[bytes]: ...


# Turns


class HeldTurn(NamedTuple):
    id: str
    generation: int
    first: int
    last: int
    is_reopened: bool
    has_calls: bool


class OpenCalls(NamedTuple):
    now: float
    folded: int
    carried: str
    records: dict[str, str]


class Busy(NamedTuple):
    holder: str
    ms_left: int


@script("turns", creates=True, confirmed=True, split=split_row, digests=("digest",))
def turn_begin(
    session: Target,
    /,
    *prompt: bytes,
    token: str,
    lease: str,
    ms: int,
    entries: NewEntries | None,
    key: str | None,
    digest: str | None,
    patience: int | None,
    writer: Writer | None,
    rider: Rider | None,
) -> Op[HeldTurn | Busy]: ...
@script("turns", once=True)
def turn_seal(
    session: Target, /, *, lease: str, entering: bool, writer: Writer | None
) -> Op[HeldTurn | Literal["lost"]]: ...
@script("turns", keyless=True)
def turn_end(session: Target, /, *, lease: str, token: str) -> Op[None]: ...
@script("turns", once=True, confirmed=True)
def turn_take_away(session: Target, /) -> Op[bool]: ...
@script("turns", once=True)
def interrupt(session: Target, /) -> Op[bool]: ...
@script("turns")
def turn_check(session: Target, /, *, turn: Fence, patient: bool) -> Op[bool]: ...
@script("turns")
def live_write(
    session: Target, /, *pieces: bytes, turn: Fence, reply: str, before: int, patient: bool
) -> Op[Literal["ok", "gone"]]: ...
@script("turns")
def read_calls(session: Target, /) -> Op[OpenCalls]: ...
@script("turns", once=True, confirmed=True)
def call_decide(session: Target, reason: bytes, /, *, call: str, stage: str) -> Op[bool | None]: ...
@script("turns", once=True, confirmed=True, split=split_row)
def call_start(
    session: Target, row: bytes, /, *, call: str, stamp: str, turn: Fence
) -> Op[Literal["ok", "changed", "gone"]]: ...


# Mail


class ShutdownsHad(TypedDict):
    created: str | Literal[False]
    after: str


class News(NamedTuple):
    """What a read of a mailbox says besides its mail: see `include/reader.lua`."""

    created: str
    newest: str
    has_shutdowns: bool
    late_since: float | None


class StoredMail(NamedTuple):
    id: str
    fields: dict[str, str]
    tries: int
    """From `mail_peek`, 1 if a live reader holds it, or else 0."""


class MailRead(NamedTuple):
    news: News
    more: int
    mails: list[StoredMail]


class MailPage(NamedTuple):
    mails: list[StoredMail]
    more: bool


class Large(NamedTuple):
    recipients: int


class MailOverview(NamedTuple):
    newest: str
    agents: list[str]


class MailboxCount(NamedTuple):
    agent: str
    joined: bool
    unacknowledged: int
    taken: int


class MailCounts(NamedTuple):
    mailboxes: list[MailboxCount]
    dead: int


@script("mail", creates=True, confirmed=True, digests=("digest",))
def mail_send(
    session: Target,
    body: bytes,
    /,
    *,
    sender: str,
    to: str | None,
    kind: str,
    reply_to: str | None,
    limit: int,
    key: str | None,
    digest: str | None,
    staged: Staged | None = None,
) -> Op[str | Large]: ...
@script("mail", creates=True, confirmed=lambda answer: bool(answer[3]))
def mail_receive(
    session: Target,
    /,
    *,
    agent: str,
    after: str,
    ms: int,
    shutdowns: ShutdownsHad,
    limit: int,
    tries: int,
    goes_on: bool,
    creates: bool,
) -> Op[MailRead | None]: ...
@script("mail", creates=True)
def mail_peek(
    session: Target,
    /,
    *,
    agent: str,
    after: str,
    ms: int,
    shutdowns: ShutdownsHad,
    mine: Sequence[str],
    creates: bool,
) -> Op[MailRead | None]: ...
@script("mail", creates=True, confirmed=True, split=split_row)
def mail_deliver(
    session: Target, /, *rows: bytes, agent: str, reader: str, ids: Sequence[str], entries: NewEntries
) -> Op[Literal["ok", "changed"]]: ...
@script("mail", confirmed=True)
def mail_ack(session: Target, /, *, agent: str, ids: Sequence[str]) -> Op[None]: ...
@script("mail", confirmed=True)
def mail_erase(
    session: Target,
    /,
    *,
    mail: str | None,
    agent: str | None,
    stream: str | None = None,
    bodies: str | None = None,
) -> Op[None]: ...
@script("mail")
def mail_leave(session: Target, /, *, agent: str | None) -> Op[None]: ...
@script("mail")
def mail_overview(session: Target, /) -> Op[MailOverview]: ...
@script("mail", keyless=True)
def mail_count(session: Target, /) -> Op[MailCounts]: ...
@script("mail")
def read_mail(session: Target, /, *, agent: str | None, stream: str | None, after: str) -> Op[MailPage]: ...


# Compaction


class Locked(NamedTuple):
    holder: str


class NotDue(NamedTuple):
    verdict: str


class Backlog(NamedTuple):
    now: float
    marked: int
    due: int
    oldest: str | None
    oldest_seconds: float


class Admission(NamedTuple):
    wait: float
    at: float


class Paused(NamedTuple):
    seconds: float


class Pause(NamedTuple):
    """A scope whose workers are waiting, or coming back."""

    scope: str
    kind: str
    """`rate_limit`, `outage` or `spend_limit`."""
    reason: str
    seconds_left: float
    """Until the next call may start."""
    calls: int
    """How many may start now."""
    recovering: bool
    """Whether a call has been answered since the pause began."""


@script("compaction")
def compact_begin(
    session: Target, /, *, holder: str, ms: int, manual: bool, patient: bool = True
) -> Op[Literal["ok"] | Locked | NotDue | None]: ...
@script("compaction", once=True, split=split_summary)
def compact_commit(
    session: Target,
    /,
    *summary: bytes,
    holder: str,
    epoch: str,
    start: int,
    stop: int,
    live: int,
    folded_tokens: int,
    tokens: int,
    counters: Mapping[str, int],
    spent: Spent,
    staged: Staged | None,
) -> Op[float | Literal["lock_lost", "changed"]]: ...
@script("compaction", once=True, confirmed=True, split=split_summary)
def set_summary(
    session: Target, summary: bytes, /, *, stamp: str, stop: int, tokens: int
) -> Op[Literal["ok", "changed"] | None]: ...
@script("compaction", once=True)
def compact_end(
    session: Target,
    /,
    *texts: bytes,
    holder: str,
    created: str | None,
    epoch: str | None,
    counters: Mapping[str, int],
    spent: Spent,
    succeeded: bool,
    error: str | None,
    cooldown: Mapping[str, object] | None,
) -> Op[Literal["ok"] | None]: ...
@script("compaction")
def claim_due(shared: Target, /, *, limit: int, seconds: float) -> Op[list[str]]: ...
@script("compaction")
def postpone_due(shared: Target, /, *, session: str, seconds: float) -> Op[None]: ...
@script("compaction")
def read_backlog(shared: Target, /) -> Op[Backlog]: ...
@script("compaction")
def pause_admit(shared: Target, /, *, scope: str) -> Op[Admission]: ...
@script("compaction")
def pause_report(
    shared: Target, /, *, scope: str, admitted_at: float, kind: str | None, seconds: float, reason: str | None
) -> Op[Literal["ok"] | Paused]: ...
@script("compaction")
def pause_read(shared: Target, /) -> Op[list[Pause]]: ...


# Sealing


@script("sealing", confirmed=True)
def take_key(target: Target, /, *, of_owner: bool) -> Op[None]: ...
@script("sealing", confirmed=True)
def set_wrapping(
    target: Target, /, *, wrapped: str, sealed_at: tuple[int, int] | None
) -> Op[Literal["ok", "changed"]]: ...
@script("sealing")
def seal_values(
    target: Target,
    /,
    *values: bytes,
    name: str,
    type: str,
    places: Sequence[str],
    records: Sequence[tuple[str, str, str]],
    split: Split,
) -> Op[None]: ...


# The archive


class Archived(NamedTuple):
    """How a session's rows lie: see `include/rows.lua` and `include/archiving.lua`."""

    now: float
    folder: str
    stamp: str
    length: int
    is_idle: bool
    worth_archiving: int
    summary_to_archive: int
    """Its place, or -1."""
    first_summary: int
    """The place of the one that the first of `names` has."""
    spare_rows: int
    archived: int
    lead: int
    kept: int
    away: int
    first_needed: int
    expires_ms: int
    patches: list[str]
    names: list[str]


class Beat(NamedTuple):
    id: str
    beat: int
    made: bool


class Litter(NamedTuple):
    member: str
    at: str


class DueLitter(NamedTuple):
    length: int
    some: list[Litter]


@script("archive", keyless=True)
def read_archive(
    session: Target, /, *, whole: bool = False, start: int = 0, stop: int = 0, summaries: bool = False
) -> Op[Archived | None]: ...
@script("archive", confirmed=True)
def archive_begin(
    session: Target, /, *, stamp: str, stop: int, summary: bool, folder: str, lead: int
) -> Op[str | Literal["changed"] | None]: ...
@script("archive", confirmed=True)
def archive_swap(
    session: Target,
    /,
    *,
    folder: str,
    name: str,
    bytes: int,
    start: int,
    stop: int,
    head: str,
    summary: int | None,
    replacing: str | None,
    stamp: str,
    deadline: float,
) -> Op[Literal["ok", "changed"] | None]: ...
@script("archive", keyless=True)
def archive_trim(session: Target, /, *, idle_at: int | None) -> Op[Literal["ok"] | None]: ...
@script("archive", split=split_row)
def archive_wake(
    session: Target, /, *rows: bytes, stamp: str, start: int, is_last: bool
) -> Op[Literal["ok", "changed"] | None]: ...
@script("archive", keyless=True)
def archive_erased(
    session: Target, /, *, folder: str, seqs: Sequence[int], stamp: str | None
) -> Op[None]: ...
@script("archive", confirmed=True)
def note_litter(shared: Target, /, *, member: str, at: float | None, was: str | None = None) -> Op[None]: ...
@script("archive")
def read_litter(shared: Target, /, *, limit: int) -> Op[DueLitter]: ...
@script("archive", confirmed=True)
def archive_beat(
    shared: Target, /, *, id: str | None = None, after: int | None = None, made: bool = False
) -> Op[Beat | None]: ...
@script("archive")
def claim_archivable(shared: Target, /, *, limit: int) -> Op[list[str]]: ...


# What only the operator's commands read


class StoredKey(NamedTuple):
    name: str
    wanted: str
    found: str
    ttl_ms: int
    length: int


class Inspection(NamedTuple):
    state: dict[str, str]
    keys: list[StoredKey]
    needs_mark: bool
    refusal: list[str]


class RegisteredWorker(NamedTuple):
    ttl_ms: int
    host: str
    pid: int
    heartbeat: str
    state: str
    address: str
    kind: str
    scope: str
    trouble: str
    only_fails: bool


class StoredQueue(NamedTuple):
    now: float
    queued: int
    suspended: bool
    dispatched: bool
    workers: list[RegisteredWorker]


@script("admin", keyless=True)
def inspect_keys(session: Target, /) -> Op[Inspection]: ...
@script("admin", keyless=True)
def inspect_sizes(session: Target, /, *, times: Sequence[float]) -> Op[list[int]]: ...
@script("admin")
def inspect_queue(
    shared: Target, /, *, suspended: str, dispatcher: str, keys: Mapping[str, bytes]
) -> Op[StoredQueue]: ...
