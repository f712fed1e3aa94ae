"""Brings back to Redis what contexts need of a session that was archived whole."""

import logging
import time

from memstore._errors import MemStoreError, Unavailable
from memstore._logging import log
from memstore._redis import scripts
from memstore._redis.effects import Op
from memstore._redis.together import together
from memstore._sessions.handle import Handle
from memstore._sessions.log import read_page

_WAITS_FOR, _LEFT_ALONE_FOR = 2, 30  # Seconds.


def wake(handle: Handle) -> Op[None]:
    """It follows a write that has been stored, so it raises nothing. Contexts read the archive meanwhile."""
    archive, handle.is_asleep = handle.redis.archive, False
    if not archive.url or archive.has_failed_within(_LEFT_ALONE_FOR):
        return
    hasty = Handle(handle.backend, handle.id, owner=handle.owner)
    hasty.archive_seconds = _WAITS_FOR
    try:
        while (found := (yield from scripts.read_archive(hasty))) and (yield from _bring_back(hasty, found)):
            pass
    except (MemStoreError, TimeoutError) as error:
        if isinstance(error, Unavailable | TimeoutError):
            archive.failed_at = time.monotonic()
        said, reason = "could not bring a session back from the archive", str(error).partition(";")[0]
        log(logging.WARNING, "wake_failed", said, session=handle.id, reason=reason or "it is too slow")


def _bring_back(handle: Handle, found: scripts.Archived) -> Op[bool]:
    """Some of its first and its last rows. Says whether there are more to come."""
    start, stop = found.kept, found.kept + found.away
    lead_stop, tail_start = min(max(start, found.lead), stop), min(max(start, found.first_needed), stop)
    if tail_start <= lead_stop and tail_start < stop:
        lead_stop = tail_start = start
    wanted = [span for span in ((start, lead_stop, False), (tail_start, stop, True)) if span[0] < span[1]]
    pages = yield from together(read_page(handle, *span[:2], 1000, backward=span[2]) for span in wanted)
    is_all = found.is_all_needed and all(
        page and (page.start, page.stop) == span[:2] for page, span in zip(pages, wanted, strict=True)
    )
    is_all = is_all or not pages
    for page in pages or [None]:
        outcome = yield from scripts.archive_wake(
            handle,
            *(page.stored if page else ()),
            stamp=found.stamp,
            start=page.start if page else 0,
            is_last=is_all and (not pages or page is pages[-1]),
        )
        if outcome != "ok":  # Another is at it, or else the next write tries again.
            return False
    return not is_all
