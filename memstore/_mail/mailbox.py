"""Sending mail, taking it, and moving it into the log."""

import re
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from memstore._checks import check_count, check_name, check_seconds
from memstore._errors import InvalidArgument, InvalidMessage
from memstore._mail.shutdowns import Shutdowns
from memstore._mail.stored import START, as_mail, order
from memstore._messages.text import json_text
from memstore._messages.validate import prepare, to_json
from memstore._redis import scripts
from memstore._redis.connection.bells import Waiter
from memstore._redis.effects import Op
from memstore._redis.loader import STEP_ITEMS
from memstore._sessions.append import Batch, content_digest
from memstore._sessions.handle import Handle
from memstore._sessions.staging import StagedList, with_staging
from memstore._sessions.waking import wake
from memstore._values import Mail

MAX_BODY_BYTES = 2**20
_MOST_AT_ONCE = 1000
_STOPPED_BY_SIZE = 2
_MAIL_ID = re.compile(r"[0-9]{1,15}-[0-9]{1,15}")


def _check_id(what: str, given: Any) -> str:
    mail_id = given.id if isinstance(given, Mail) else given
    if not isinstance(mail_id, str) or not _MAIL_ID.fullmatch(mail_id):
        raise InvalidArgument(
            f"{what} must be a Mail or a mail's id, such as '1735000000000-0', not {given!r:.80}"
        )
    return mail_id


class MailboxState:
    """One handle's use of its agent's mailbox."""

    def __init__(self, handle: Handle) -> None:
        self._handle = handle
        self._held: dict[str, float] = {}
        """The ids that this reader has received and not acknowledged, with when."""
        self._shutdowns = Shutdowns(handle)
        self._has_joined = False
        self.floor = START
        """Mail up to this id is never moved into the log by this handle."""

    @property
    def _agent(self) -> str:
        if self._handle.agent is None:
            raise InvalidArgument("a mailbox belongs to a named agent; use store.session(id, agent='NAME')")
        return self._handle.agent

    def send(
        self, to: str | None, body: Any, kind: str, key: str | None, reply_to: Mail | str | None
    ) -> Op[str]:
        """To everyone else if `to` is None."""
        plain, encoded = to_json(body, "the mail's body")
        if len(encoded) > MAX_BODY_BYTES:
            raise InvalidMessage(
                "the mail's body is over the limit of 1 MiB; send a reference to the data instead"
            )
        kind, answered = (
            check_name("kind", kind),
            None if reply_to is None else _check_id("reply_to", reply_to),
        )
        send = partial(
            scripts.mail_send,
            self._handle,
            encoded,
            sender=self._agent,
            to=to,
            kind=kind,
            reply_to=answered,
            limit=self._handle.backend.settings.mailbox_size,
            key=None if key is None else check_name("key", key),
            digest=None if key is None else content_digest([to, plain, kind, answered]),
        )
        first = yield from send()

        def send_staged(copies: StagedList) -> Op[str]:
            sent = first
            while isinstance(sent, scripts.Large):  # Again if more agents have joined meanwhile.
                yield from copies.fill(encoded, sent.recipients)
                sent = yield from send(staged=copies.describe())
            return sent

        mail_id = (
            first
            if isinstance(first, str)
            else (yield from with_staging(self._handle, "copies", send_staged))
        )
        self._has_joined = True
        return mail_id

    def _read(
        self, script: Callable[..., Op[scripts.MailRead | None]], after: str
    ) -> Op[scripts.MailRead | None]:
        """Only a first read creates the session: a waiting reader must not undo `delete` or expiry."""
        ms, had = round(self._handle.backend.settings.mail_ttl * 1000), self._shutdowns.had()
        read = yield from script(
            agent=self._agent, after=after, ms=ms, shutdowns=had, creates=not self._has_joined
        )
        self._has_joined = True
        yield from self._shutdowns.catch_up(read.news if read else None, self._agent)
        return read

    def _waiter(self) -> Waiter:
        return self._handle.waiter("mail", f"mail:{self._agent}")

    def receive(self, wait: float, after: str | None, limit: int) -> Op[list[Mail]]:
        deadline = time.monotonic() + check_seconds("wait", wait)
        after = START if after is None else _check_id("after", after)
        limit = min(check_count("limit", limit, 1), _MOST_AT_ONCE)
        with self._waiter() as waiter:
            while True:
                mails, reached, more = yield from self._take(after, limit)
                mails += self._shutdowns.take(after, reached)
                left = deadline - time.monotonic()
                if mails or (left <= 0 and not more):
                    return mails
                if not more:
                    yield self._handle.wait(waiter, left)

    def _take(self, after: str, limit: int) -> Op[tuple[list[Mail], str | None, bool]]:
        """Gives mail, the id up to which the mailbox has been read, and whether there may be more."""
        settings = self._handle.backend.settings
        mails: list[Mail] = []
        more = _STOPPED_BY_SIZE
        while more == _STOPPED_BY_SIZE:
            room, tries = limit - len(mails), settings.mail_tries
            receive = partial(
                scripts.mail_receive, self._handle, limit=room, tries=tries, goes_on=bool(mails)
            )
            read = yield from self._read(receive, mails[-1].id if mails else after)
            newest, more = (read.news.newest, read.more) if read else (None, 0)
            mails += [as_mail(stored, self._agent) for stored in (read.mails if read else ())]
        now = time.monotonic()
        self._held = {i: at for i, at in self._held.copy().items() if now - at < settings.mail_ttl}
        self._held |= {mail.id: now for mail in mails}
        return mails, (mails[-1].id if mails else START) if more else newest, bool(more)

    def ack(self, mails: Sequence[Mail | str]) -> Op[None]:
        ids = [_check_id("what is acknowledged", mail) for mail in mails]
        for start in range(0, len(ids) or 1, STEP_ITEMS):
            some = ids[start : start + STEP_ITEMS]
            yield from scripts.mail_ack(self._handle, agent=self._agent, ids=some)
            self._let_go(some)

    def deliver(self, after: str | None, wait: float = 0) -> Op[list[Mail]]:
        deadline = time.monotonic() + check_seconds("wait", wait)
        after = START if after is None else _check_id("after", after)
        with self._waiter() as waiter:
            while True:
                mails, reached = yield from self.move_to_log(after)
                mails += self._shutdowns.take(after, reached)
                if mails or (left := deadline - time.monotonic()) <= 0:
                    return mails
                yield self._handle.wait(waiter, left)

    def move_to_log(self, after: str = START) -> Op[tuple[list[Mail], str | None]]:
        """Give what was moved, with the session's newest id as it was at the start.

        What another live reader holds stays, and so does its sender's later mail, to keep the order.
        """
        after = max(after, self.floor, key=order)
        moved: list[Mail] = []
        blocked: set[str] = set()
        cursor, moved_before, last = after, 0, None
        mine = [mail_id for mail_id in self._held.copy() if order(mail_id) > order(after)]
        while read := (yield from self._read(partial(scripts.mail_peek, self._handle, mine=mine), cursor)):
            self._let_go(mine)
            mine, last = [], last or read.news.newest
            moving = yield from self._move_page(read.mails, blocked)
            if moving is None:
                continue
            moved += moving
            if read.more and order(cursor := read.mails[-1].id) < order(last):
                continue
            if not blocked or not any(order(mail.id) <= order(last) for mail in moved[moved_before:]):
                return moved, last
            # While we moved some, the reader of the next may have found it blocked and left it to us.
            cursor, moved_before, blocked = after, len(moved), set()
        return moved, None

    def _move_page(self, page: list[scripts.StoredMail], blocked: set[str]) -> Op[list[Mail] | None]:
        """None if another reader was first with any of them. Adds to the senders that are `blocked`."""
        moving, batch = [], Batch(self._handle)
        for stored in page:
            _, fields, is_held = stored
            if is_held or fields["sender"] in blocked:
                blocked.add(fields["sender"])
                continue
            moving.append(mail := as_mail(stored._replace(tries=1), self._agent))
            about = {"id": mail.id, "sender": mail.sender, "to": mail.to, "kind": mail.kind}
            about_too = {"reply_to": mail.reply_to, "broadcast": not fields["to"]}
            message = prepare(json_text(mail.body), None, "the mail")
            batch.add(message, mail.sender, {"mail": about | {n: v for n, v in about_too.items() if v}})
        ids = [mail.id for mail in moving]
        deliver = scripts.mail_deliver(
            self._handle,
            *batch.rows,
            agent=self._agent,
            reader=self._handle.reader,
            ids=ids,
            entries=batch.entries,
        )
        if moving and (yield from deliver) == "changed":
            return None
        if self._handle.is_asleep:
            yield from wake(self._handle)
        return moving

    def _let_go(self, ids: Iterable[str]) -> None:
        for mail_id in ids:
            self._held.pop(mail_id, None)
