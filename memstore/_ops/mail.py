"""Mailboxes: one stream for each agent of a session."""

import re
import time
from collections.abc import Iterable, Sequence
from typing import Any

from memstore._checks import check_count, check_name, check_seconds
from memstore._errors import InvalidArgument, InvalidMessage
from memstore._messages import prepare, to_json
from memstore._ops.append import Batch, content_digest
from memstore._ops.bulk import STEP_ITEMS, StagedList, with_staging
from memstore._ops.handle import Handle
from memstore._ops.sessions import as_dict
from memstore._ops.shutdowns import News, Shutdowns
from memstore._ops.stored_mail import START, as_mail, order, whole_stream
from memstore._store.bells import Waiter
from memstore._store.effects import Op
from memstore._text import json_text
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
    def __init__(self, handle: Handle) -> None:
        self._handle = handle
        self._held: dict[str, float] = {}
        """The ids that this reader has received and not acknowledged, with when."""
        self._shutdowns = Shutdowns(handle)
        self._has_joined = False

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
        args: dict[str, Any] = {
            "sender": self._agent,
            "to": to,
            "kind": check_name("kind", kind),
            "reply_to": None if reply_to is None else _check_id("reply_to", reply_to),
            "limit": self._handle.backend.settings.mailbox_size,
        }
        if key is not None:
            args |= {
                "key": check_name("key", key),
                "digest": content_digest([to, plain, kind, args["reply_to"]]),
            }
        answer = yield from self._handle.write("mail_send", args, encoded)

        def send_staged(copies: StagedList) -> Op[list[Any]]:
            sent = answer
            while sent[0] == b"large":  # Again if more agents have joined meanwhile.
                yield from copies.fill(encoded, sent[1])
                sent = yield from self._handle.write(
                    "mail_send", args | {"staged": copies.describe()}, encoded
                )
            return sent

        if answer[0] == b"large":
            answer = yield from with_staging(self._handle, "copies", send_staged)
        self._has_joined = True
        return str(answer[1].decode())

    def _read(self, script: str, after: str, **args: Any) -> Op[tuple[str, int, list[Any]] | None]:
        """Gives the session's newest id, whether there may be more, and the entries.

        Only a first read creates the session: a waiting reader must not undo `delete` or expiry.
        """
        handle = self._handle
        args |= {"agent": self._agent, "after": after, "ms": round(handle.backend.settings.mail_ttl * 1000)}
        run = handle.once if self._has_joined else handle.write
        answer = yield from run(script, args | self._shutdowns.arguments())
        self._has_joined, news = True, News(*answer[1]) if answer[0] == b"ok" else None
        yield from self._shutdowns.catch_up(news, self._agent)
        return news and (news.newest.decode(), answer[2], answer[3])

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
            args = {"limit": limit - len(mails), "tries": settings.mail_tries, "goes_on": bool(mails)}
            answer = yield from self._read("mail_receive", mails[-1].id if mails else after, **args)
            newest, more, entries = answer or (None, 0, [])
            mails += [as_mail(mail_id, as_dict(flat), self._agent, tries) for mail_id, flat, tries in entries]
        now = time.monotonic()
        self._held = {i: at for i, at in self._held.copy().items() if now - at < settings.mail_ttl}
        self._held |= {mail.id: now for mail in mails}
        return mails, (mails[-1].id if mails else START) if more else newest, bool(more)

    def ack(self, mails: Sequence[Mail | str]) -> Op[None]:
        ids = [_check_id("what is acknowledged", mail) for mail in mails]
        for start in range(0, len(ids) or 1, STEP_ITEMS):
            some = ids[start : start + STEP_ITEMS]
            yield from self._handle.script("mail_ack", {"agent": self._agent, "ids": some})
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
        moved: list[Mail] = []
        blocked: set[str] = set()
        cursor, moved_before, last = after, 0, None
        mine = [mail_id for mail_id in self._held.copy() if order(mail_id) > order(after)]
        while answer := (yield from self._read("mail_peek", cursor, mine=mine)):
            self._let_go(mine)
            mine, (newest, more, entries) = [], answer
            last = last or newest
            moving = yield from self._move_page(entries, blocked)
            if moving is None:
                continue
            moved += moving
            if more and order(cursor := entries[-1][0].decode()) < order(last):
                continue
            if not blocked or not any(order(mail.id) <= order(last) for mail in moved[moved_before:]):
                return moved, last
            # While we moved some, the reader of the next may have found it blocked and left it to us.
            cursor, moved_before, blocked = after, len(moved), set()
        return moved, None

    def _move_page(self, entries: list[Any], blocked: set[str]) -> Op[list[Mail] | None]:
        """None if another reader was first with any of them. Adds to the senders that are `blocked`."""
        moving, batch = [], Batch([], [])
        for mail_id, flat, is_held in entries:
            fields = as_dict(flat)
            if is_held or fields["sender"] in blocked:
                blocked.add(fields["sender"])
                continue
            moving.append(mail := as_mail(mail_id, fields, self._agent))
            about = {"id": mail.id, "sender": mail.sender, "to": mail.to, "kind": mail.kind}
            about_too = {"reply_to": mail.reply_to, "broadcast": not fields["to"]}
            message = prepare(json_text(mail.body), None, "the mail")
            batch.add(message, mail.sender, mail=about | {name: v for name, v in about_too.items() if v})
        args = {"agent": self._agent, "ids": [mail.id for mail in moving], "entries": batch.entries}
        if moving and (yield from self._handle.write("mail_deliver", args, *batch.rows))[0] != b"ok":
            return None
        return moving

    def _let_go(self, ids: Iterable[str]) -> None:
        for mail_id in ids:
            self._held.pop(mail_id, None)


def latest_id(handle: Handle) -> Op[str]:
    return str((yield from handle.script("mail_overview", {}))[1].decode())


def agents(handle: Handle) -> Op[list[str]]:
    return sorted(name.decode() for name in (yield from handle.script("mail_overview", {}))[2])


def dead_letters(handle: Handle) -> Op[list[Mail]]:
    return whole_stream(handle, "dead")


def erase_copies(handle: Handle, mail_id: str, recipient: str | None) -> Op[None]:
    """Without a recipient, from every mailbox. The dead letters go last, as a copy may be moving there."""
    for agent in [recipient] if recipient else [*(yield from agents(handle)), None]:
        yield from handle.script("mail_erase", {"mail": mail_id, "agent": agent})
