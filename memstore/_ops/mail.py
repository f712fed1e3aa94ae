"""Mailboxes: one stream for each agent of a session."""

import re
import time
from collections.abc import Iterable, Sequence
from typing import Any

from memstore._checks import check_count, check_name, check_seconds
from memstore._errors import InvalidArgument, InvalidMessage
from memstore._messages import decode, prepare, to_json
from memstore._ops.append import Batch, content_digest
from memstore._ops.handle import Handle
from memstore._ops.sessions import as_dict
from memstore._store.effects import Op
from memstore._text import json_text
from memstore._values import Mail

MAX_BODY_BYTES = 2**20
_MOST_AT_ONCE = 1000
_PAGE = 100
_START = "0-0"
_MAIL_ID = re.compile(r"[0-9]{1,15}-[0-9]{1,15}")


def _check_id(what: str, given: Any) -> str:
    mail_id = given.id if isinstance(given, Mail) else given
    if not isinstance(mail_id, str) or not _MAIL_ID.fullmatch(mail_id):
        raise InvalidArgument(
            f"{what} must be a Mail or a mail's id, such as '1735000000000-0', not {given!r:.80}"
        )
    return mail_id


def _order(mail_id: str) -> tuple[int, ...]:
    return tuple(map(int, mail_id.split("-")))


def _mail(mail_id: bytes, fields: dict[str, str], recipient: str, tries: int = 1) -> Mail:
    return Mail(
        id=mail_id.decode(),
        sender=fields["sender"],
        to=recipient,
        body=decode(fields["body"]),
        kind=fields["kind"],
        reply_to=fields["reply_to"] or None,
        at=float(fields["at"]),
        tries=tries,
    )


class MailboxState:
    def __init__(self, handle: Handle) -> None:
        self._handle = handle
        self._held: dict[str, float] = {}
        """The ids that this reader has received and not acknowledged, with when."""
        self._since: float | None = None
        """Shutdowns up to this time were for an earlier team, or have been seen."""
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
        self._has_joined = True
        return str(answer[1].decode())

    def _read(self, script: str, after: str, **args: Any) -> Op[list[Any] | None]:
        """Only a first read creates the session: a waiting reader must not undo `delete` or expiry."""
        handle = self._handle
        args |= {"agent": self._agent, "after": after, "ms": round(handle.backend.settings.mail_ttl * 1000)}
        is_first = self._since is None
        args["since"] = (yield from self._created_at()) if is_first else self._since
        answer = yield from (handle.once if self._has_joined else handle.write)(script, args)
        self._has_joined = True
        if answer[0] == b"absent":
            return None
        *found, since, shutdowns = answer[1:]
        if is_first:  # Joining may move it back.
            self._since = float(since)
        return [*found, shutdowns]

    def _block(self, newest: bytes, deadline: float) -> Op[None]:
        """Until there is mail after `newest`, or for a short while: nothing announces that a hold ran out."""
        keys, link = self._handle.keys, self._handle.backend.link
        block_ms = max(1, round(1000 * min(deadline - time.monotonic(), link.longest_block)))
        streams = (keys.mailbox(self._agent), keys["shutdowns"], newest, newest)
        yield from link.send(("XREAD", "COUNT", 1, "BLOCK", block_ms, "STREAMS", *streams))

    def _created_at(self) -> Op[float]:
        """When the handle was made, by Redis's clock. The quickest of three readings is the truest."""
        readings = []
        for _ in range(3):
            asked = time.monotonic()
            _, now = yield from self._handle.script("clock", {})
            took = time.monotonic() - asked
            readings.append((took, float(now) - (asked + took / 2 - self._handle.created)))
        return min(readings)[1]

    def _new_shutdowns(self, entries: list[Any], after: str, before: str | None = None) -> list[Mail]:
        """`before` is how far the mail has been read, if not to its end: earlier work comes first."""
        since, found = self._since or 0, []
        for mail_id, flat in entries:
            fields = as_dict(flat)
            mail = _mail(mail_id, fields, self._agent)
            is_mine = fields["to"] == self._agent if fields["to"] else mail.sender != self._agent
            is_reached = before is None or _order(mail.id) < _order(before)
            if is_mine and is_reached and mail.at > since and _order(mail.id) > _order(after):
                found.append(mail)
        self._since = max([since, *(mail.at for mail in found)])
        return found

    def receive(self, wait: float, after: str | None, limit: int) -> Op[list[Mail]]:
        settings = self._handle.backend.settings
        deadline = time.monotonic() + check_seconds("wait", wait)
        after = _START if after is None else _check_id("after", after)
        limit = min(check_count("limit", limit, 1), _MOST_AT_ONCE)
        while True:
            answer = yield from self._read("mail_receive", after, limit=limit, tries=settings.mail_tries)
            newest, more, entries, shutdowns = answer or (_START.encode(), 0, [], [])
            mails = [_mail(mail_id, as_dict(flat), self._agent, tries) for mail_id, flat, tries in entries]
            now = time.monotonic()
            self._held = {i: at for i, at in self._held.copy().items() if now - at < settings.mail_ttl}
            self._held |= {mail.id: now for mail in mails}
            reached = mails[-1].id if mails else _START
            mails += self._new_shutdowns(shutdowns, after, reached if more else None)
            if mails or (now >= deadline and not more):
                return mails
            if not more:
                yield from self._block(newest, deadline)

    def ack(self, mails: Sequence[Mail | str]) -> Op[None]:
        ids = [_check_id("what is acknowledged", mail) for mail in mails]
        yield from self._handle.script("mail_ack", {"agent": self._agent, "ids": ids})
        self._let_go(ids)

    def deliver(self, after: str | None, wait: float = 0) -> Op[list[Mail]]:
        deadline = time.monotonic() + check_seconds("wait", wait)
        after = _START if after is None else _check_id("after", after)
        while True:
            mails, newest, shutdowns = yield from self.move_to_log(after)
            mails += self._new_shutdowns(shutdowns, after)
            if mails or time.monotonic() >= deadline:
                return mails
            yield from self._block(newest, deadline)

    def move_to_log(self, after: str = _START) -> Op[tuple[list[Mail], bytes, list[Any]]]:
        """Give what was moved, with the newest id and the shutdowns as they were at the start.

        What another live reader holds stays, and so does its sender's later mail, to keep the order.
        """
        moved: list[Mail] = []
        blocked: set[str] = set()
        cursor, moved_before, at_start = after, 0, None
        mine = [mail_id for mail_id in self._held.copy() if _order(mail_id) > _order(after)]
        while answer := (yield from self._read("mail_peek", cursor, limit=_PAGE, mine=mine)):
            self._let_go(mine)
            mine, (newest, entries, shutdowns) = [], answer
            at_start = at_start or (newest, shutdowns)
            moving = yield from self._move_page(entries, blocked)
            if moving is None:
                continue
            moved += moving
            last = _order(at_start[0].decode())
            if len(entries) == _PAGE and _order(cursor := entries[-1][0].decode()) < last:
                continue
            if not blocked or not any(_order(mail.id) <= last for mail in moved[moved_before:]):
                return moved, *at_start
            # While we moved some, the reader of the next may have found it blocked and left it to us.
            cursor, moved_before, blocked = after, len(moved), set()
        return moved, _START.encode(), []

    def _move_page(self, entries: list[Any], blocked: set[str]) -> Op[list[Mail] | None]:
        """None if another reader was first with any of them. Adds to the senders that are `blocked`."""
        moving, batch = [], Batch([], [])
        for mail_id, flat, is_held in entries:
            fields = as_dict(flat)
            if is_held or fields["sender"] in blocked:
                blocked.add(fields["sender"])
                continue
            moving.append(mail := _mail(mail_id, fields, self._agent))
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
    found, after = [], _START
    while page := (yield from handle.script("mail_overview", {"after": after, "limit": _PAGE}))[3]:
        for _, flat in page:
            fields = as_dict(flat)
            found.append(_mail(fields["id"].encode(), fields, fields["mailbox"], int(fields["tries"])))
        after = page[-1][0].decode()
    return found


def erase_copies(handle: Handle, mail_id: str, recipient: str | None) -> Op[None]:
    """Without a recipient, from every mailbox. The dead letters go last, as a copy may be moving there."""
    for agent in [recipient] if recipient else [*(yield from agents(handle)), None]:
        yield from handle.script("mail_erase", {"mail": mail_id, "agent": agent})
