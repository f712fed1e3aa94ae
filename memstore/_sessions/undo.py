"""Retracting entries, setting a part of one aside, redacting one, and deleting a session."""

from collections.abc import Callable, Collection
from functools import partial

import msgspec

from memstore._checks import check_count
from memstore._messages.stand_ins import Path, tombstone
from memstore._redis import scripts
from memstore._redis.effects import Apart, Op
from memstore._redis.rows import Row
from memstore._sessions import litter
from memstore._sessions.handle import Handle
from memstore._sessions.log import Scan, read_one
from memstore._storage.archive import Name

REDACTED = "[redacted]"
_CLOCK_STEP = 60  # Seconds by which Redis's clock may have gone back.


def retract(
    handle: Handle,
    start: int,
    stop: int | None,
    wanted: Callable[[Row], bool],
    turn: scripts.Fence | None = None,
) -> Op[int]:
    """Retract the live rows in the range that are `wanted`, and say how many they were."""
    while True:
        scan, tokens = Scan(handle, start, stop), 0
        runs: list[list[int]] = []
        while (rows := (yield from scan.live_rows())) is not None:
            for row in filter(wanted, rows):
                tokens += row.tokens
                extend_runs(runs, row.seq)
        if not runs or not scan.stamp:
            return 0
        if (
            yield from scripts.retract(handle, runs=runs, tokens=tokens, stamp=scan.stamp, turn=turn)
        ) != "changed":
            return sum(stop - start for start, stop in runs)


def extend_runs(runs: list[list[int]], seq: int) -> None:
    if runs and runs[-1][1] == seq:
        runs[-1][1] += 1
    else:
        runs.append([seq, seq + 1])


def rewind(handle: Handle, seq: int, before: int | None, turn: scripts.Fence | None = None) -> Op[int]:
    stop = None if before is None else check_count("before", before)
    yield from read_one(handle, seq, or_end=True)
    return (yield from retract(handle, seq, stop, lambda row: True, turn))


def erase(handle: Handle) -> Op[scripts.Found | None]:
    """Says what there was."""
    found = answer = yield from scripts.delete(handle, created=None)
    if (
        found is None and handle.backend.settings.min_replicas
    ):  # No replica may have confirmed an earlier try.
        yield from scripts.delete(handle, created="none")
    while isinstance(answer, scripts.Found):  # Again if it has been archived in between.
        if folder := answer.folder:
            yield from litter.require_folder(handle, folder)
            now = yield from scripts.clock(handle)
            yield from litter.note(handle, f"{folder}/", now + litter.swap_seconds(handle.backend))
        answer = yield from scripts.delete(handle, created=answer.created, folder=folder)
        if folder:
            yield from litter.clear(handle, f"{folder}/")
    handle.last_owner = b""
    return found if isinstance(found, scripts.Found) else None


def set_aside(handle: Handle, seq: int, paths: Collection[Path], *, from_summaries: bool = False) -> Op[None]:
    """Keep these parts of an entry out of every later context, and perhaps drop its summaries."""
    yield from _change_aside(handle, seq, lambda aside: sorted({*aside, *paths}), from_summaries)


def restore(handle: Handle, seq: int) -> Op[bool]:
    was_stored, own = (yield from _change_aside(handle, seq, lambda aside: [], False)), handle.aside
    handle.leave_out(own.without(seq))
    return was_stored or handle.aside != own


def _change_aside(
    handle: Handle, seq: int, change: Callable[[list[Path]], list[Path]], retire: bool
) -> Op[bool]:
    return change_row(
        handle, seq, lambda row: msgspec.structs.replace(row, aside=change(row.aside or []) or None), retire
    )


def change_row(handle: Handle, seq: int, change: Callable[[Row], Row], retire: bool = False) -> Op[bool]:
    """Change how contexts send an entry, and say whether that was a change."""
    while True:
        page = yield from read_one(handle, seq)
        (row,), head = page.rows(), page.last_head
        if (changed := change(row)) == row:
            return False
        stored = page.codec.stored_row(msgspec.structs.replace(changed, plain=None), head)
        if (
            yield from scripts.set_aside(handle, stored, seq=seq, head=head, stamp=page.stamp, retire=retire)
        ) == "ok":
            return True


def redact(handle: Handle, seq: int) -> Op[None]:
    """In Redis. `erase_redacted` does the rest."""
    if not (mail := (yield from _redact_one(handle, seq)).mail):
        return
    # The waiting copies go first, so that none can reach the log behind the scan. The dead letters, which
    # have no agent, go last of them, as a copy may be moving there.
    mailboxes = (
        [*(yield from scripts.mail_overview(handle)).agents, None] if mail.get("broadcast") else [mail["to"]]
    )
    for agent in mailboxes:
        yield from scripts.mail_erase(handle, mail=mail["id"], agent=agent)
    if mail.get("broadcast"):
        yield from _redact_copies(handle, mail["id"])


def _redact_copies(handle: Handle, mail_id: str) -> Op[None]:
    """Those in Redis go first. The archive is read only as far back as the mail can lie."""
    found, sent_at = (yield from scripts.read_archive(handle)), int(mail_id.partition("-")[0]) / 1000
    tail, is_earlier = found.kept + found.away if found and found.away else 0, False
    for scan in (Scan(handle, tail, backward=True), Scan(handle, 0, tail, backward=True)):
        while not (is_earlier and scan.stop <= tail) and (page := (yield from scan.page())):
            for other in (rows := page.rows()):
                if other.mail and other.mail["id"] == mail_id and not other.redacted:
                    yield from _redact_one(handle, other.seq)
            is_earlier = bool(rows) and rows[0].at < sent_at - _CLOCK_STEP


def _redact_one(handle: Handle, seq: int) -> Op[Row]:
    while True:
        page = yield from read_one(handle, seq)
        (row,), head = page.rows(), page.last_head
        if row.redacted and not (yield from _is_unknown_to_redis(handle, seq)):
            return row
        links = row.native and {name: row.native[name] for name in ("format", "links") if name in row.native}
        erased = dict.fromkeys(("reply", "fingerprint", "speaker", "meta", "measured", "aside", "plain"))
        kept = msgspec.structs.replace(
            row, redacted=True, native=links, message=tombstone(row.message, REDACTED), **erased
        )
        stored = page.codec.stored_row(kept, head)
        if (yield from scripts.redact(handle, stored, seq=seq, head=head, created=page.created)) == "ok":
            return row


def _is_unknown_to_redis(handle: Handle, seq: int) -> Op[bool]:
    """After a restore, a tombstone may come from a later copy of its object, and not from Redis."""
    found = yield from scripts.read_archive(handle, start=seq, stop=seq + 1)
    if (
        not (found and found.names and found.kept <= seq < found.kept + found.away)
        or str(seq) in found.patches
    ):
        return False
    there: list[Name] = yield Apart(partial(handle.redis.archive.names, found.folder))
    return found.names[0] not in {each.text for each in there}
