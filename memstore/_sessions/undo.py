"""Retracting entries, setting a part of one aside, redacting one, and deleting a session."""

from collections.abc import Callable, Collection

import msgspec

from memstore._checks import check_count
from memstore._messages.stand_ins import Path, tombstone
from memstore._redis import scripts
from memstore._redis.effects import Op
from memstore._redis.rows import Row
from memstore._sessions import litter
from memstore._sessions.handle import Handle
from memstore._sessions.log import Scan, read_one

REDACTED = "[redacted]"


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
    scan = Scan(handle)
    while mail.get("broadcast") and (page := (yield from scan.page())):
        for other in page.rows():
            if other.mail and other.mail["id"] == mail["id"] and not other.redacted:
                yield from _redact_one(handle, other.seq)


def _redact_one(handle: Handle, seq: int) -> Op[Row]:
    while True:
        page = yield from read_one(handle, seq)
        (row,), head = page.rows(), page.last_head
        if row.redacted:
            return row
        links = row.native and {name: row.native[name] for name in ("format", "links") if name in row.native}
        erased = dict.fromkeys(("reply", "fingerprint", "speaker", "meta", "measured", "aside", "plain"))
        kept = msgspec.structs.replace(
            row, redacted=True, native=links, message=tombstone(row.message, REDACTED), **erased
        )
        stored = page.codec.stored_row(kept, head)
        if (yield from scripts.redact(handle, stored, seq=seq, head=head, created=page.created)) == "ok":
            return row
