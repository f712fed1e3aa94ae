"""Mailboxes: one stream for each agent of a session."""

import re
import time
from collections.abc import Sequence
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
SHUTDOWN = "shutdown"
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
        return str(answer[1].decode())

    def _reader(self, after: str, *, shutdowns: bool) -> Op[dict[str, Any]]:
        settings, agent = self._handle.backend.settings, self._agent
        if shutdowns and self._since is None:
            self._since = yield from self._created_at()
        since = self._since if shutdowns else None
        return {"agent": agent, "after": after, "ms": round(settings.mail_ttl * 1000), "since": since}

    def _created_at(self) -> Op[float]:
        """When the handle was made, by Redis's clock. The quickest of three readings is the truest."""
        readings = []
        for _ in range(3):
            asked = time.monotonic()
            seconds, microseconds = yield from self._handle.backend.link.send(("TIME",))
            took = time.monotonic() - asked
            readings.append(
                (took, int(seconds) + int(microseconds) / 1e6 - (asked + took / 2 - self._handle.created))
            )
        return min(readings)[1]

    def _new_shutdowns(self, since: bytes, entries: list[Any], after: str) -> list[Mail]:
        self._since = float(since)
        found = []
        for mail_id, flat in entries:
            fields = as_dict(flat)
            is_mine = fields["to"] == self._agent if fields["to"] else fields["sender"] != self._agent
            if is_mine and float(fields["at"]) > self._since and _order(mail_id.decode()) > _order(after):
                found.append(_mail(mail_id, fields, self._agent))
        self._since = max([self._since, *(mail.at for mail in found)])
        return found

    def receive(self, wait: float, after: str | None, limit: int) -> Op[list[Mail]]:
        handle, link = self._handle, self._handle.backend.link
        deadline = time.monotonic() + check_seconds("wait", wait)
        after = _START if after is None else _check_id("after", after)
        limits = {
            "limit": min(check_count("limit", limit, 1), 1000),
            "tries": handle.backend.settings.mail_tries,
        }
        while True:
            args = yield from self._reader(after, shutdowns=True)
            _, newest, more, entries, since, shutdowns = yield from handle.write(
                "mail_receive", args | limits
            )
            mails = [_mail(mail_id, as_dict(flat), self._agent, tries) for mail_id, flat, tries in entries]
            now = time.monotonic()
            self._held = {
                i: at for i, at in self._held.items() if now - at < handle.backend.settings.mail_ttl
            }
            self._held |= {mail.id: now for mail in mails}
            mails += self._new_shutdowns(
                since, [] if more else shutdowns, after
            )  # The work before it comes first.
            if mails or (now >= deadline and not more):
                return mails
            if not more:
                block_ms = max(1, round(1000 * min(deadline - now, link.longest_block)))
                streams = (handle.keys.mailbox(self._agent), handle.keys["shutdowns"], newest, newest)
                yield from link.send(("XREAD", "COUNT", 1, "BLOCK", block_ms, "STREAMS", *streams))

    def ack(self, mails: Sequence[Mail | str]) -> Op[None]:
        ids = [_check_id("what is acknowledged", mail) for mail in mails]
        yield from self._handle.script("mail_ack", {"agent": self._agent, "ids": ids})
        for mail_id in ids:
            self._held.pop(mail_id, None)

    def deliver(self, after: str | None, *, shutdowns: bool = True) -> Op[list[Mail]]:
        """What another live reader holds stays, and so does its sender's later mail, to keep the order."""
        after = cursor = _START if after is None else _check_id("after", after)
        delivered: list[Mail] = []
        blocked: set[str] = set()
        last = None
        while True:
            args = yield from self._reader(cursor, shutdowns=shutdowns)
            _, newest, entries, since, notices = yield from self._handle.write(
                "mail_peek", args | {"limit": _PAGE}
            )
            last = last or _order(newest.decode())
            moving, batch = [], Batch([], [])
            for mail_id, flat, is_held in entries:
                fields = as_dict(flat)
                mail = _mail(mail_id, fields, self._agent)
                if mail.sender in blocked or (is_held and mail.id not in self._held):
                    blocked.add(mail.sender)
                    continue
                moving.append(mail)
                about = {"id": mail.id, "sender": mail.sender, "to": mail.to, "kind": mail.kind}
                about_too = {"reply_to": mail.reply_to, "broadcast": not fields["to"]}
                message = prepare(json_text(mail.body), None, "the mail")
                batch.add(message, mail.sender, mail=about | {name: v for name, v in about_too.items() if v})
            if moving:
                moved = {"agent": self._agent, "ids": [mail.id for mail in moving], "entries": batch.entries}
                if (yield from self._handle.write("mail_deliver", moved, *batch.rows))[0] != b"ok":
                    continue
                delivered += moving
            finished = len(entries) < _PAGE or _order(cursor := entries[-1][0].decode()) >= last
            if shutdowns:
                delivered += self._new_shutdowns(since, notices if finished else [], after)
            if finished:
                return delivered


def latest_id(handle: Handle) -> Op[str]:
    return str((yield from handle.script("mail_overview", {}))[1].decode())


def agents(handle: Handle) -> Op[list[str]]:
    return sorted(name.decode() for name in (yield from handle.script("mail_overview", {}))[2])


def _dead_letters(handle: Handle) -> Op[dict[str, Mail]]:
    """By their ids in the dead-letter stream."""
    found: dict[str, Mail] = {}
    while page := (
        yield from handle.script("mail_overview", {"after": next(reversed(found), _START), "limit": _PAGE})
    )[3]:
        for dead_id, flat in page:
            fields = as_dict(flat)
            found[dead_id.decode()] = _mail(
                fields["id"].encode(), fields, fields["mailbox"], int(fields["tries"])
            )
    return found


def dead_letters(handle: Handle) -> Op[list[Mail]]:
    return list((yield from _dead_letters(handle)).values())


def erase_copies(handle: Handle, mail_id: str) -> Op[None]:
    yield from handle.script("mail_erase", {"mail": mail_id, "dead": []})
    dead = [dead_id for dead_id, mail in (yield from _dead_letters(handle)).items() if mail.id == mail_id]
    yield from handle.script("mail_erase", {"mail": mail_id, "dead": dead})
