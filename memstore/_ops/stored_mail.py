"""Mail as it is stored, and reading it without taking any."""

from memstore._messages import decode
from memstore._ops.handle import Handle
from memstore._ops.sessions import as_dict
from memstore._store.effects import Op, Pager
from memstore._values import Mail

START = "0-0"


def order(mail_id: str) -> tuple[int, ...]:
    return tuple(map(int, mail_id.split("-")))


def as_mail(mail_id: bytes, fields: dict[str, str], recipient: str, tries: int = 1) -> Mail:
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


def stored_mail(
    handle: Handle, *, agent: str | None = None, stream: str | None = None, after: str = START
) -> Pager[Mail]:
    """What is in `agent`'s mailbox, or else in the stream "dead" or "shutdowns"."""
    args, more = {"agent": agent, "stream": stream, "after": after}, True

    def page() -> Op[list[Mail] | None]:
        nonlocal more
        if not more:
            return None
        _, entries, more = yield from handle.script("read_mail", args)
        mails = []
        for entry_id, flat, tries in entries:
            args["after"], fields = entry_id.decode(), as_dict(flat)
            if stream == "dead":
                mails.append(as_mail(fields["id"].encode(), fields, fields["mailbox"], int(fields["tries"])))
            else:
                mails.append(as_mail(entry_id, fields, agent or fields["to"], tries))
        return mails

    return page


def whole_stream(handle: Handle, stream: str, after: str = START) -> Op[list[Mail]]:
    pager, found = stored_mail(handle, stream=stream, after=after), []
    while mails := (yield from pager()):
        found += mails
    return found
