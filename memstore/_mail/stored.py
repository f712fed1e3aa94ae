"""Mail as it is stored, and reading it without taking any or joining the session."""

from memstore._messages.validate import decode
from memstore._redis import scripts
from memstore._redis.effects import Op, Pager
from memstore._sessions.handle import Handle
from memstore._values import Mail

START = "0-0"


def order(mail_id: str) -> tuple[int, ...]:
    return tuple(map(int, mail_id.split("-")))


def as_mail(stored: scripts.StoredMail, recipient: str | None) -> Mail:
    """A dead letter has the id, the mailbox and the tries that it had before among its fields."""
    fields = stored.fields
    return Mail(
        id=fields.get("id", stored.id),
        sender=fields["sender"],
        to=recipient or fields.get("mailbox", fields["to"]),
        body=decode(fields["body"]),
        kind=fields["kind"],
        reply_to=fields["reply_to"] or None,
        at=float(fields["at"]),
        tries=int(fields.get("tries", stored.tries)),
    )


def stored_mail(
    handle: Handle, *, agent: str | None = None, stream: str | None = None, after: str = START
) -> Pager[Mail]:
    """What is in `agent`'s mailbox, or else in the stream "dead" or "shutdowns"."""
    more = True

    def page() -> Op[list[Mail] | None]:
        nonlocal after, more
        if not more:
            return None
        mails, more = yield from scripts.read_mail(handle, agent=agent, stream=stream, after=after)
        after = mails[-1].id if mails else after
        return [as_mail(stored, agent) for stored in mails]

    return page


def whole_stream(handle: Handle, stream: str, after: str = START) -> Op[list[Mail]]:
    pager, found = stored_mail(handle, stream=stream, after=after), []
    while mails := (yield from pager()):
        found += mails
    return found
