"""An owner's sessions: adopting, listing and erasing them."""

from urllib.parse import unquote

from memstore._checks import check_count, check_name, check_text
from memstore._errors import CannotOpen, Conflict, IncompatibleData, SessionNotFound
from memstore._redis import scripts
from memstore._redis.effects import Op, Pager
from memstore._redis.executor import BoundOwner
from memstore._redis.keys import escaped
from memstore._redis.together import together
from memstore._sessions.about import cursor_at, describe, place_of
from memstore._sessions.handle import Backend, Handle
from memstore._sessions.log import END
from memstore._sessions.spending import totals
from memstore._sessions.sweep import entries_in, forget, listed, may_yet_come
from memstore._sessions.undo import erase
from memstore._values import SessionInfo, Usage

MAX_NAME_LENGTH = 1024
_PAGE, _LARGEST_PAGE, _MOST_PASSES = 100, 1000, 100


class Account(BoundOwner):
    """One owner, which need not have anything stored."""

    def __init__(self, backend: Backend, name: str) -> None:
        super().__init__(backend.redis, escaped(check_text("the owner's name", name, MAX_NAME_LENGTH)))
        self.backend = backend

    @property
    def given_name(self) -> str:
        return unquote(self.name)

    def handle(self, session_id: str) -> Handle:
        return Handle(self.backend, session_id, owner=self.name)

    def read(self, name: str) -> Op[dict[str, str]]:
        """One of its hashes."""
        return dict(
            sorted((yield from scripts.owner_read(self, name=name, keyless=name == "usage")).fields.items())
        )

    def usage(self) -> Op[dict[str, Usage]]:
        return totals((yield from self.read("usage")))

    def adopt(self, session_id: str) -> Op[Handle]:
        handle = self.handle(check_name("the session id", session_id))
        if (yield from scripts.adopt(Handle(self.backend, session_id), to=self.name)) is None:
            raise handle.not_found()
        return handle

    def sessions(self, limit: int | None, before: str | None) -> Pager[SessionInfo]:
        left = END if limit is None else check_count("limit", limit)
        score, member = ("+inf", "") if before is None else place_of(before)

        def page() -> Op[list[SessionInfo] | None]:
            nonlocal left, score, member
            if not left:
                return None
            length = _PAGE if limit is None else min(left, _LARGEST_PAGE)
            read = entries_in((yield from scripts.owner_page(self, score=score, limit=length)))
            entries = [(id, at) for id, at in read if float(at) < float(score) or id < member][:length]
            described = yield from together(self._describe(*entry) for entry in entries)
            yield from forget(
                self, [entry for entry, info in zip(entries, described, strict=True) if not info]
            )
            found = [info for info in described if info]
            left = left - len(found) if len(entries) == length else 0
            member, score = entries[-1] if entries else (member, score)
            return found

        return page

    def _describe(self, session_id: str, score: str) -> Op[SessionInfo | None]:
        try:
            return (yield from describe(self.handle(session_id), score))
        except SessionNotFound:  # It has expired, and another has taken the id.
            return None
        except CannotOpen:
            raise
        except IncompatibleData:  # That is for whoever opens it to hear, and must not hide the others.
            cursor = cursor_at(score, session_id)
            return SessionInfo(id=session_id, title="", meta=None, updated_at=float(score), cursor=cursor)

    def delete(self) -> Op[int]:
        """An entry leaves the list only after its session has gone, so it can be run again after a crash.

        A fork that is made meanwhile has earlier text. So it goes through the list until it meets none.
        """
        erased, trouble = 0, None
        now = yield from scripts.clock(self)
        for number in range(_MOST_PASSES):
            pages, has_met_a_copy = listed(self), False
            while (entries := (yield from pages())) is not None:
                outcomes = yield from together(self._erase(id) for id, _ in entries)
                trouble = next((each for each in outcomes if isinstance(each, IncompatibleData)), trouble)
                found = [each for each in outcomes if isinstance(each, scripts.Found)]
                erased += sum(each.created != "damaged" for each in found)
                has_met_a_copy |= any(each.is_fork for each in found)
                pairs = zip(entries, outcomes, strict=True)
                done = [entry for entry, each in pairs if not isinstance(each, IncompatibleData)]
                yield from forget(self, [entry for entry in done if not may_yet_come(entry, now)])
            if number and not has_met_a_copy:
                break
        else:
            raise Conflict(
                "the owner's sessions kept being forked while they were erased; stop that, and try again"
            )
        while (yield from scripts.owner_erase(self)) == "more":
            pass
        yield from self.redis.send(("ZREM", self.backend.shared.keys["reindex"], f"owner {self.name}"))
        if trouble:
            raise IncompatibleData(f"all else of the owner's was erased, but {trouble}")
        return erased

    def _erase(self, session_id: str) -> Op[scripts.Found | IncompatibleData | None]:
        try:
            return (yield from erase(self.handle(session_id)))
        except SessionNotFound:
            return None
        except IncompatibleData as error:
            return error
