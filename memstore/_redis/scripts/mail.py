"""The stubs of `lua/mail`."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, TypedDict

from memstore._redis.effects import Op
from memstore._redis.rows import split_row
from memstore._redis.scripts.log import NewEntries, Staged
from memstore._redis.stubs import Target, script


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
