"""Which shutdown mails a handle is to get: each that was sent after the handle was made, once."""

import time
from dataclasses import replace
from itertools import takewhile

from memstore._mail.stored import START, order, whole_stream
from memstore._redis import scripts
from memstore._redis.effects import Op
from memstore._sessions.handle import Handle
from memstore._values import Mail

_MOST_KEPT = 100


class Shutdowns:
    """Only a first read goes by the clock. After it they are followed by id, and ids never step back."""

    def __init__(self, handle: Handle) -> None:
        self._handle = handle
        self._is_first = True
        self._created: str | None = None
        self._seen = START
        self._waiting: dict[str, Mail] = {}

    def had(self) -> scripts.ShutdownsHad:
        return {"created": self._created or False, "after": self._seen}

    def catch_up(self, news: scripts.News | None, agent: str) -> Op[None]:
        """`news` is None if there is no such session."""
        if news is None:
            self._is_first = False
            return
        created, newest = news.created, news.newest
        found: list[Mail] = []
        if news.has_shutdowns:
            found = yield from whole_stream(self._handle, "shutdowns", self._seen_in(created))
            found = [mail for mail in found if order(mail.id) <= order(newest)]
        if found and self._is_first:
            since = min((yield from self._handle_was_made_at()), news.late_since or float("inf"))
            found = list(takewhile(lambda mail: mail.at > since, reversed(found)))[::-1]

        seen = self._seen_in(created)  # Another thread or task may have read meanwhile.
        self._is_first, self._created, self._seen = False, created, max(seen, newest, key=order)
        for mail in found:
            if order(mail.id) > order(seen) and (mail.to == agent if mail.to else mail.sender != agent):
                self._waiting[mail.id] = replace(mail, to=agent, tries=1)
        for mail_id in list(self._waiting)[:-_MOST_KEPT]:
            self._waiting.pop(mail_id, None)

    def _seen_in(self, created: str) -> str:
        return self._seen if created == self._created else START

    def take(self, after: str, up_to: str | None) -> list[Mail]:
        """`up_to` is how far the mail has been read, if not to its end: earlier work comes first."""
        due = [i for i in list(self._waiting) if order(after) < order(i) <= order(up_to or i)]
        return [mail for mail_id in due if (mail := self._waiting.pop(mail_id, None))]

    def _handle_was_made_at(self) -> Op[float]:
        """By Redis's clock. The quickest of three readings is the truest."""
        readings = []
        for _ in range(3):
            asked = time.monotonic()
            now = yield from scripts.clock(self._handle)
            took = time.monotonic() - asked
            readings.append((took, now - (asked + took / 2 - self._handle.created)))
        return min(readings)[1]
